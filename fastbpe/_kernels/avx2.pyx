"""The kernel for x86-64 with AVX2 and BMI2."""

include "kernel.pxi"
include "probe.pxi"
