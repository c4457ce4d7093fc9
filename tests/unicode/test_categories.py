"""The pinned table of general categories."""

import runpy
from pathlib import Path

from fastbpe import _unicode
from fastbpe._unicode import categories


def test_unicode_data_is_what_the_script_writes():
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "make_unicode_data.py"))
    assert script["source"]() == Path(categories.__file__).read_text()
    assert _unicode.ranges("Zl", "Zp") == [(0x2028, 0x2029)]
