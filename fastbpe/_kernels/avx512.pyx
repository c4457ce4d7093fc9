"""The kernel for x86-64 with AVX-512 F, BW and VL."""

include "kernel.pxi"
