"""Builds every module of fastbpe/_core for the baseline CPU, and one kernel per instruction set."""

import os
import sysconfig
from pathlib import Path

from Cython.Build import cythonize
from Cython.Compiler import Errors
from setuptools import Extension, setup

AVX2 = ["-mavx2", "-mbmi", "-mbmi2", "-mlzcnt", "-mpopcnt", "-msse4.2"]
KERNELS = {
    "x86_64": {"avx2": AVX2, "avx512": [*AVX2, "-mavx512f", "-mavx512bw", "-mavx512vl"]},
    "aarch64": {"neon": ["-march=armv8-a+crc"]},
    "arm64": {"neon": []},
}
FLAGS = ["-O3", "-g0", "-fno-strict-aliasing", "-pthread"]
DIRECTIVES = {
    "language_level": 3,
    "boundscheck": False,
    "wraparound": False,
    "cdivision": True,
    "initializedcheck": False,
    "auto_pickle": False,
}


def refuse_hint(position: tuple[object, int, int], message: str, env: object) -> None:
    """A performance hint means a hidden GIL acquisition, so it fails the build."""
    Errors.error(position, message)


def extension(source: Path, flags: list[str]) -> Extension:
    return Extension(
        ".".join(source.with_suffix("").parts),
        [str(source)],
        include_dirs=["fastbpe/_kernels"],
        depends=[str(header) for header in Path("fastbpe/_kernels").glob("*.h")],
        extra_compile_args=FLAGS + flags,
    )


def extensions() -> list[Extension]:
    machine = sysconfig.get_platform().rpartition("-")[2]
    kernels = {"scalar": ["-DFASTBPE_SCALAR"], **KERNELS.get(machine, {})}
    inline = "-DCYTHON_INLINE=inline __attribute__((always_inline))"
    core = [extension(source, []) for source in sorted(Path("fastbpe/_core").rglob("*.pyx"))]
    sources = {Path(f"fastbpe/_kernels/{name}.pyx"): flags for name, flags in kernels.items()}
    return core + [
        extension(source, [*flags, inline]) for source, flags in sources.items() if source.exists()
    ]


Errors.performance_hint = refuse_hint
setup(
    ext_modules=cythonize(extensions(), build_dir="build/cython", compiler_directives=DIRECTIVES),
    options={"build_ext": {"parallel": os.cpu_count()}},
)
