"""The examples check themselves. They run in this process, which has imported their libraries already."""

import re
import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize(
    ("name", "output"),
    [
        ("fine_tune_chat.py", r"24 conversations in 1\d rows.*packed loss \d\."),
        ("rollout.py", "36 sampled ids"),
    ],
)
def test_example(name, output, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", [name])
    runpy.run_path(str(EXAMPLES / name))
    assert re.search(output, capsys.readouterr().out, re.DOTALL)
