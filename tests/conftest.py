import multiprocessing
import sys

import pytest

from fastbpe._core import dispatch

# Python 3.14's default, a fork server, imports torch anew in each worker and takes no generator. Tests that
# are about the start method name it.
if sys.platform == "linux":
    multiprocessing.set_start_method("fork", force=True)


@pytest.fixture(params=dispatch.supported_kernels())
def kernel(request):
    """Runs a test on each kernel that the CPU has. Engines keep the kernel that they were built with."""
    before = dispatch.kernel_name()
    dispatch.use_kernel(request.param)
    yield request.param
    dispatch.use_kernel(before)
