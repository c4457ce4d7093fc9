"""The benchmarks share the tests' vocabularies and text, as `from tests.support import samples`."""

import importlib.util
import sys
from pathlib import Path

# Only `tests` is made importable: the checkout's own fastbpe must not hide the one under measurement.
_spec = importlib.util.spec_from_file_location("tests", Path(__file__).parents[2] / "tests" / "__init__.py")
sys.modules.setdefault("tests", importlib.util.module_from_spec(_spec))
