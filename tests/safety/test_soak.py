import os
import subprocess
import sys

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_short_soak():
    # Or glibc holds back what each thread has freed, which looks like a leak.
    environment = os.environ | {"MALLOC_MMAP_THRESHOLD_": "65536"}
    subprocess.run([sys.executable, "-m", "tests.safety.soak", "2"], env=environment, check=True)
