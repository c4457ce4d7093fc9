"""The kernel for any CPU."""

include "kernel.pxi"
include "probe.pxi"
