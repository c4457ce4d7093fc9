"""A pytest plugin for Pythons that lack PyTorch and Ray: a test that fails to import one is skipped."""

import re
from collections.abc import Generator
from pathlib import Path

import pytest


def pytest_ignore_collect(collection_path: Path) -> bool | None:
    if collection_path.suffix != ".py":
        return None
    source = collection_path.read_text("utf-8")
    return True if re.search(r"^ *(import|from) (torch|ray)", source, re.MULTILINE) else None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call() -> Generator[None, None, None]:
    try:
        yield
    except (ModuleNotFoundError, AssertionError) as error:  # the latter quotes a child process
        if "No module named 'torch'" not in str(error):
            raise
        pytest.skip("needs PyTorch")
