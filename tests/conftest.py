import pytest

from fastbpe._core import dispatch


@pytest.fixture(params=dispatch.supported_kernels())
def kernel(request):
    """Runs a test on each kernel that the CPU has. Engines keep the kernel that they were built with."""
    before = dispatch.kernel_name()
    dispatch.use_kernel(request.param)
    yield request.param
    dispatch.use_kernel(before)
