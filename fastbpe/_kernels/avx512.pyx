"""The kernel for x86-64 with AVX-512 VBMI2 and VAES: Ice Lake, Zen 4 and later."""

include "kernel.pxi"
include "probe_wide.pxi"
