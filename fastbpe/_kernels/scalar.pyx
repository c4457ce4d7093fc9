"""The kernel for any CPU."""

include "kernel.pxi"
