"""Builds one kernel per instruction set, and every other Cython module for the baseline CPU.

FASTBPE_CFLAGS has the last word on the compiler's flags. With FASTBPE_STRICT=1 any warning fails the build.
FASTBPE_SKIP_BUILD=1 compiles nothing, for an editable install that `build_ext --inplace` will complete.
"""

import multiprocessing
import os
import re
import shlex
import struct
import sys
import sysconfig
from pathlib import Path

from Cython.Build import cythonize
from Cython.Compiler import Errors, Options
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

STRICT = os.environ.get("FASTBPE_STRICT") == "1"
FLAGS = ["-O3", "-g0", "-fno-strict-aliasing", "-pthread", *(["-Wall", "-Werror"] if STRICT else [])]
KERNEL_FLAGS = ["-DCYTHON_INLINE=inline __attribute__((always_inline, unused))"]
AVX2 = ["-mavx2", "-mbmi", "-mbmi2", "-mlzcnt", "-mpopcnt", "-msse4.2"]
AVX512_PARTS = ["avx512f", "avx512bw", "avx512vl", "avx512vbmi", "avx512vbmi2", "aes", "vaes"]
# The compiler's own loops are short here, so only our primitives get to use the 512-bit registers.
AVX512 = [*AVX2, *(f"-m{part}" for part in AVX512_PARTS), "-mprefer-vector-width=256"]
# Cython's memoryviews are most of a module's code, so all modules share one copy.
RUNTIME = "fastbpe._core.runtime"
DIRECTIVES = {
    "language_level": 3,
    "boundscheck": False,
    "wraparound": False,
    "cdivision": True,
    "initializedcheck": False,
    "auto_pickle": False,
    "freethreading_compatible": True,
}


def simd_kernels(platform: str, arch_flags: str) -> dict[str, list[str]]:
    """The kernels for a platform, with their flags. On macOS, -arch flags say which CPUs to build for."""
    machine = platform.rpartition("-")[2]
    if not platform.startswith("macosx"):
        if machine in ("x86_64", "amd64"):
            return {"avx2": AVX2, "avx512": AVX512}
        return {"neon": ["-march=armv8-a+crc"]} if machine == "aarch64" else {}
    machines = re.findall(r"-arch\s+(\w+)", arch_flags) or [machine]
    kernels: dict[str, list[str]] = {}
    if "x86_64" in machines:  # no AVX-512: before 12.2, macOS loses its mask registers on a signal
        for_intel_only = [word for flag in AVX2 for word in ("-Xarch_x86_64", flag)]
        kernels["avx2"] = AVX2 if set(machines) == {"x86_64"} else for_intel_only
    if "arm64" in machines:
        kernels["neon"] = []
    return kernels


def extension(name: str, flags: list[str]) -> Extension:
    return Extension(
        name,
        [name.replace(".", "/") + (".c" if name == RUNTIME else ".pyx")],
        include_dirs=["fastbpe/_kernels"],
        extra_compile_args=FLAGS + flags + shlex.split(os.environ.get("FASTBPE_CFLAGS", "")),
    )


def extensions() -> list[Extension]:
    arch_flags = os.environ.get("ARCHFLAGS") or sysconfig.get_config_var("CFLAGS") or ""
    kernels = {"scalar": ["-DFASTBPE_SCALAR"], **simd_kernels(sysconfig.get_platform(), arch_flags)}
    modules: dict[str, list[str]] = {RUNTIME: []}
    modules |= {f"fastbpe._kernels.{name}": flags + KERNEL_FLAGS for name, flags in kernels.items()}
    for source in sorted(Path("fastbpe").rglob("*.pyx")):
        if source.parent.name != "_kernels":
            modules[".".join(source.with_suffix("").parts)] = []
    modules["fastbpe._core.dispatch"] = [f"-DBUILT_{name.upper()}" for name in kernels]
    return [extension(name, flags) for name, flags in modules.items()]


def refuse_hint(position: tuple[object, int, int], message: str, env: object) -> None:
    """A performance hint means a hidden GIL acquisition."""
    Errors.error(position, message)


class BuildExtensions(build_ext):
    """Cython runs here, so that metadata and an sdist cost nothing."""

    def run(self) -> None:
        if STRICT:
            Errors.performance_hint = refuse_hint
            Options.warning_errors = True
        # More jobs gain little, and a container may have far less memory than its host has CPUs.
        self.parallel = self.parallel or min(os.cpu_count() or 1, 8)
        translated = cythonize(
            self.extensions,
            build_dir="build/cython",
            compiler_directives=DIRECTIVES,
            shared_utility_qualified_name=RUNTIME,
            nthreads=self.parallel if multiprocessing.get_start_method() == "fork" else 0,
        )
        by_name = {module.name: module for module in translated}
        for module in self.extensions:
            module.sources, module.depends = by_name[module.name].sources, by_name[module.name].depends
        super().run()


if __name__ == "__main__":
    if sys.platform == "win32":
        sys.exit("fastbpe needs POSIX threads and mmap: on Windows, install it under WSL")
    if struct.calcsize("P") != 8 or sys.byteorder != "little":
        sys.exit("fastbpe needs a 64-bit Python on a little-endian CPU")
    skip = os.environ.get("FASTBPE_SKIP_BUILD") == "1"
    setup(ext_modules=[] if skip else extensions(), cmdclass={"build_ext": BuildExtensions})
