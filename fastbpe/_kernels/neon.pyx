"""The kernel for 64-bit ARM with its CRC instructions."""

include "kernel.pxi"
include "probe.pxi"
