"""What a release promises: its public surface can only grow, and its fingerprints never change."""

import json
from importlib import metadata
from pathlib import Path

import pytest

import fastbpe
from fastbpe._cli import main
from fastbpe._encoding import encoding_internals
from tests.support import surface, vocabularies
from tests.support.encodings import real

DATA = Path(__file__).parent / "data"
RELEASED = json.loads((DATA / "public-surface.json").read_text())
FINGERPRINTS = json.loads((DATA / "fingerprints-version-1.json").read_text())


def test_the_released_surface_only_grows():
    assert surface.breaks(RELEASED, surface.current()) == []


@pytest.mark.parametrize(
    ("now", "problems"),
    [
        (lambda a, b=1, d=3, *, c=2, e=4: 0, []),
        (lambda a, b=1: 0, ["c is gone"]),
        (lambda a, b=0, *, c=2: 0, ["b has another default"]),
        (lambda a, *, b=1, c=2: 0, ["b is passed in another way"]),
        (lambda a, d=3, b=1, *, c=2: 0, ["b is passed in another way"]),
        (lambda a, b=1, *, c=2, d: 0, ["d is new and required"]),
    ],
)
def test_a_break_in_a_signature_is_noticed(now, problems):
    released = surface.signature(lambda a, b=1, *, c=2: 0)
    assert list(surface.signature_breaks(released, surface.signature(now))) == problems


def test_a_break_in_the_commands_is_noticed():
    flags = dict(RELEASED["commands"])
    del flags["fastbpe tokenize --shard-size"]
    flags["fastbpe tokenize --format"] = flags["fastbpe tokenize --format"] | {"choices": ["megatron"]}
    assert surface.breaks(RELEASED, RELEASED | {"commands": flags}) == [
        "fastbpe tokenize --format: it has fewer choices",
        "fastbpe tokenize --shard-size is gone",
    ]


@pytest.mark.parametrize("name", vocabularies.NAMES)
def test_released_fingerprints(name):
    assert encoding_internals(real(name)).fingerprint == FINGERPRINTS[name]


def test_the_version(capsys):
    assert fastbpe.__version__ == metadata.version("fastbpe")
    with pytest.raises(SystemExit):
        main(["--version"])
    assert capsys.readouterr().out == f"fastbpe {fastbpe.__version__}, {fastbpe.kernel()} kernel\n"
