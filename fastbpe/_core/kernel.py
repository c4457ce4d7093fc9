"""The public name of the kernel in use."""

from fastbpe._core.dispatch import kernel_name


def kernel() -> str:
    """The kernel in use: "avx512", "avx2", "neon" or "scalar". FASTBPE_KERNEL forces one."""
    return kernel_name()
