#!/usr/bin/env bash
# Checks the AVX-512 kernel. Needs a CPU that runs it, binutils, and a build in place.
set -euo pipefail
work=build/avx512
suffix=$(python -c 'import sysconfig; print(sysconfig.get_config_var("EXT_SUFFIX"))')
mkdir -p "$work"

# The assembler, held to what dispatch.pyx asks of the CPU, must accept every vector instruction of the build.
objdump -d --no-show-raw-insn --no-addresses "fastbpe/_kernels/avx512$suffix" |
    sed -nE 's/ *#.*//; /^\t[vk]|%[xyz]mm/p' >"$work/vector.s"
grep -q %zmm "$work/vector.s"
as -march=generic64+sse4.2+avx2+aes+vaes+avx512f+avx512bw+avx512vl+avx512vbmi+avx512_vbmi2 \
    -o "$work/vector.o" "$work/vector.s"

python scripts/platforms/exact_ids.py check build/exact_ids.pickle avx512 avx2 scalar
