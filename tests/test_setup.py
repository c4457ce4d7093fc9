"""The kernels and flags that setup.py picks for platforms other than this one."""

import runpy
from pathlib import Path

import pytest

SETUP = runpy.run_path(str(Path(__file__).parent.parent / "setup.py"))
simd_kernels = SETUP["simd_kernels"]
BOTH = "-O3 -arch arm64 -arch x86_64 -g"


@pytest.mark.parametrize(
    ("platform", "arch_flags", "names"),
    [
        ("linux-x86_64", "", ["avx2", "avx512"]),
        ("linux-aarch64", "", ["neon"]),
        ("linux-riscv64", "", []),
        ("macosx-14.0-arm64", "-O3", ["neon"]),
        ("macosx-10.9-x86_64", "-O3", ["avx2"]),
        ("macosx-10.9-universal2", BOTH, ["avx2", "neon"]),
        ("macosx-10.9-universal2", "-arch arm64", ["neon"]),
        ("macosx-14.0-arm64", "-arch x86_64", ["avx2"]),
    ],
)
def test_each_platform_gets_its_kernels(platform, arch_flags, names):
    assert list(simd_kernels(platform, arch_flags)) == names


def test_a_universal_build_keeps_intel_flags_from_the_arm_half():
    flags = simd_kernels("macosx-10.9-universal2", BOTH)["avx2"]
    assert set(flags[::2]) == {"-Xarch_x86_64"}
    assert flags[1::2] == simd_kernels("macosx-10.9-x86_64", "")["avx2"]
