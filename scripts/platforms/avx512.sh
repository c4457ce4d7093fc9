#!/usr/bin/env bash
# Tests the AVX-512 kernel on any CPU with AVX2: its source is compiled again with SIMDe's 512-bit intrinsics,
# in a copy of the package. Needs gcc, binutils and libsimde-dev, and a build in place.
set -euo pipefail
checkout=$PWD
work=$checkout/build/avx512
suffix=$(python -c 'import sysconfig; print(sysconfig.get_config_var("EXT_SUFFIX"))')
headers=$(python -c 'import sysconfig; print(sysconfig.get_path("include"))')
rm -rf "$work"
mkdir -p "$work"
cp -r fastbpe tests scripts pyproject.toml "$work"

# The assembler, held to what dispatch.pyx asks of the CPU, must accept every vector instruction of the real build.
objdump -d --no-show-raw-insn --no-addresses "fastbpe/_kernels/avx512$suffix" |
    sed -nE 's/ *#.*//; /^\t[vk]|%[xyz]mm/p' >"$work/vector.s"
grep -q %zmm "$work/vector.s"
as -march=generic64+sse4.2+avx2+avx512f+avx512bw+avx512vl -o "$work/vector.o" "$work/vector.s"

cat >"$work/emulated.h" <<'END'
#include <Python.h>
#include <immintrin.h>
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>
#define __AVX512BW__ 1
END
compile() {
    local module=fastbpe/$1
    shift
    gcc -c -fPIC -O2 -DNDEBUG -fwrapv -fno-strict-aliasing -Wno-psabi -I"$headers" -Ifastbpe/_kernels "$@" \
        "build/cython/$module.c" -o "$work/module.o"
    gcc -shared "$work/module.o" -o "$work/$module$suffix"
}
compile _kernels/avx512 -include "$work/emulated.h" -mavx2 -mbmi -mbmi2 -mlzcnt -mpopcnt
compile _core/dispatch -DBUILT_AVX2 -DBUILT_AVX512 '-D__builtin_cpu_supports(feature)=1'

cd "$work"
export PYTHONPATH=$work
python scripts/platforms/exact_ids.py check "$checkout/build/exact_ids.pickle" avx512 avx2 scalar
python -m pytest -q tests/kernels tests/core -k avx512
