"""Builds a copy of the project with sanitizers in build/NAME, and runs Python there.

python scripts/instrument.py sanitize -m pytest tests/kernels tests/core
python scripts/instrument.py races -m pytest tests/core
python scripts/instrument.py fuzz -m tests.fuzz records
"""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
COPIED = ("fastbpe", "tests", "setup.py", "pyproject.toml", "README.md")
# Optimizing and inlining would take longer than they save.
QUICK = "-O0 -UCYTHON_INLINE -g1 -w"
FLAGS = f"{QUICK} -fno-wrapv -fsanitize=address,undefined -fno-sanitize-recover=all"
# CPython does not free its memory at exit, so leaks are left to the soak.
OPTIONS = {
    "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1:quarantine_size_mb=32:malloc_context_size=2",
    "TSAN_OPTIONS": "halt_on_error=1:allocator_may_return_null=1:ignore_noninstrumented_modules=1",
    "UBSAN_OPTIONS": "print_stacktrace=1",
    "PYTHONMALLOC": "malloc",
}


def copy_sources(folder: Path) -> None:
    """Keeps their times, so that only what changed is built again, and shares the generated C."""
    (folder / "build").mkdir(parents=True, exist_ok=True)
    (ROOT / "build/cython").mkdir(exist_ok=True)
    if not (folder / "build/cython").exists():
        (folder / "build/cython").symlink_to("../../cython")
    for name in COPIED:
        if (ROOT / name).is_dir():
            shutil.rmtree(folder / name, ignore_errors=True)
            shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("*.so", "__pycache__"))
        else:
            shutil.copy2(ROOT / name, folder)


def build(folder: Path, compiler: str, flags: str) -> None:
    environment = {**os.environ, "CC": compiler, "FASTBPE_CFLAGS": flags, "PYTHONPATH": str(folder)}
    environment.pop("FASTBPE_STRICT", None)  # sanitizers bring false warnings
    command = [sys.executable, "setup.py", "--quiet", "build_ext", "--inplace"]
    subprocess.run(command, cwd=folder, env=environment, check=True)


def gcc_library(name: str) -> str:
    return subprocess.check_output(["gcc", f"-print-file-name={name}"], text=True).strip()


def main(name: str, *arguments: str) -> None:
    if name == "fuzz":
        atheris = importlib.util.find_spec("atheris")
        if atheris is None or atheris.origin is None:
            sys.exit("fuzzing needs clang and the atheris package")
        # Cython's calls add 0 to a null pointer, which only clang minds.
        compiler, flags = "clang", f"{FLAGS} -fsanitize=fuzzer-no-link -fno-sanitize=pointer-overflow"
        runtimes = [str(Path(atheris.origin).parent.parent / "asan_with_fuzzer.so")]
    elif name == "races":
        compiler, flags, runtimes = "gcc", f"{QUICK} -fsanitize=thread", [gcc_library("libtsan.so")]
    else:
        compiler, flags = "gcc", FLAGS
        # The oracles throw C++ exceptions, which AddressSanitizer can follow only if it finds their library.
        runtimes = [gcc_library(library) for library in ("libasan.so", "libubsan.so", "libstdc++.so")]
    folder = ROOT / "build" / name
    copy_sources(folder)
    build(folder, compiler, flags)
    os.chdir(folder)
    environment = {**os.environ, **OPTIONS, "LD_PRELOAD": " ".join(runtimes), "PYTHONPATH": str(folder)}
    os.execve(sys.executable, [sys.executable, *arguments], environment)


if __name__ == "__main__":
    main(*sys.argv[1:])
