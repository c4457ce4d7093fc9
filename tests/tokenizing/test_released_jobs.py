"""Jobs that version 0.1.0 left unfinished."""

import json
import os
import shutil
from pathlib import Path

import pytest

import fastbpe
from fastbpe._cli import main
from fastbpe._tokenizing.block_encoder import BlockEncoder
from tests.support import encodings

FROZEN = Path(__file__).parents[1] / "data" / "jobs-version-1"


@pytest.mark.parametrize("way", ["single", "parts"])
def test_it_finishes_with_the_released_bytes(tmp_path, out, monkeypatch, way):
    """The single process stopped within the gzip file; of two ranks, only rank 1 has run."""
    inputs = shutil.copytree(FROZEN / "in", tmp_path / "in")
    records = ({"text": f"text {number}", "pad": " " * 7000} for number in range(20))
    (inputs / "a.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    for path in inputs.iterdir():
        os.utime(path, (10**9, 10**9))
    shutil.copytree(FROZEN / way, out)
    (out / "work").rename(out / ".fastbpe")

    encoded, encode = [], BlockEncoder.__call__
    monkeypatch.setattr(
        BlockEncoder,
        "__call__",
        lambda self, block, *rest: encoded.append(len(block)) or encode(self, block, *rest),
    )
    encoding = encodings.small(specials={"<end>": 256})
    fastbpe.tokenize(encoding, inputs, out, eos=256, shard_size=100, validation=0.2, on_error="skip")
    assert (out / "manifest.json").read_bytes() == (FROZEN / "manifest.json").read_bytes()
    assert main(["verify", str(out)]) == 0
    assert 0 < sum(encoded) < 60
