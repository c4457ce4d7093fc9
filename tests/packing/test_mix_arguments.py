"""What a Mix accepts, and how it names what is wrong."""

import math
import pickle
from fractions import Fraction

import numpy as np
import pytest

import fastbpe
from fastbpe import Mix
from fastbpe._packing.mix import Phase, mix_internals

SOURCES = {"web": ["a"], "code": ["b"]}
EVEN = {"web": 1, "code": 1}


def test_weights_become_exact_shares_whatever_their_order_or_type():
    one = Mix(SOURCES, weights={"web": 0.7, "code": 0.3})
    other = Mix(dict(reversed(SOURCES.items())), weights={"code": np.int64(3), "web": np.float64(7)})
    for mix in one, other:
        (phase,) = mix_internals(mix).phases
        assert list(phase.shares().items()) == [("code", Fraction(3, 10)), ("web", Fraction(7, 10))]
        assert repr(mix) == "<Mix of 'code' 30.0%, 'web' 70.0%>"


def test_a_source_that_a_phase_leaves_out_is_off_there():
    mix = Mix(SOURCES, weights=[(0, {"web": 2}), [1e9, EVEN]])
    assert mix_internals(mix).phases == [Phase(0, {"code": 0, "web": 2}), Phase(10**9, EVEN)]


@pytest.mark.parametrize(
    ("given", "limits"),
    [(None, {}), (2, {"code": 2, "web": 2}), ({"web": 0.5, "code": None}, {"web": 0.5}), (math.inf, {})],
)
def test_max_epochs(given, limits):
    assert mix_internals(Mix(SOURCES, weights=EVEN, max_epochs=given)).max_epochs == limits


def test_a_path_is_a_corpus_and_never_a_text(tmp_path):
    (tmp_path / "a.txt").write_text("text")
    mix = Mix({"web": str(tmp_path), "code": tmp_path / "a.txt"}, weights=EVEN)
    assert [list(source) for source in mix_internals(mix).sources.values()] == [["text"], ["text"]]
    with pytest.raises(FileNotFoundError, match="nothing-here"):
        Mix({"web": str(tmp_path / "nothing-here")}, weights={"web": 1})


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"sources": [["a"], ["b"]]}, TypeError, "sources must be a dict"),
        ({"sources": {}}, ValueError, "at least one source"),
        ({"sources": {1: ["a"]}}, TypeError, "name must be a str, not 1"),
        ({"sources": {**SOURCES, "web": None}}, TypeError, "source 'web' must be a Corpus"),
        ({"sources": {**SOURCES, "web": Mix(SOURCES, weights=EVEN)}}, TypeError, "'web' is itself a Mix"),
        ({"weights": [0.7, 0.3]}, TypeError, "weights must be a dict by source name"),
        ({"weights": {"web": 1}}, ValueError, "leave out source 'code'"),
        ({"weights": {**EVEN, "wob": 1}}, ValueError, "'wob' is in the weights, but the sources are 'code'"),
        ({"weights": {"web": 1, "code": -1}}, ValueError, "weight of 'code' must be finite and not negative"),
        ({"weights": {"web": math.nan, "code": 1}}, ValueError, "weight of 'web' .* not nan"),
        ({"weights": {"web": math.inf, "code": 1}}, ValueError, "weight of 'web' .* not inf"),
        ({"weights": {"web": "1", "code": 1}}, TypeError, "weight of 'web' must be a number"),
        ({"weights": {"web": 0, "code": 0}}, ValueError, "weights are all zero"),
        ({"weights": []}, ValueError, "must start at 0 tokens"),
        ({"weights": [(5, EVEN)]}, ValueError, r"must start at 0 tokens .* not \[5\]"),
        ({"weights": [(0, EVEN), (9, EVEN), (9, EVEN)]}, ValueError, r"then rise, not \[0, 9, 9\]"),
        ({"weights": [(0, EVEN), (0.5, EVEN)]}, TypeError, "count of tokens .* must be an integer"),
        ({"weights": [(0, EVEN), (1000, {})]}, ValueError, "from 1,000 tokens on are all zero"),
        ({"max_epochs": 0}, ValueError, "max_epochs must be above 0"),
        ({"max_epochs": {"web": -1}}, ValueError, "max_epochs of 'web' must be finite"),
        ({"max_epochs": {"wob": 1}}, ValueError, "'wob' is in max_epochs"),
    ],
)
def test_errors_name_the_cause(arguments, error, message):
    with pytest.raises(error, match=message):
        Mix(**{"sources": SOURCES, "weights": EVEN, **arguments})


def test_a_pickle_is_plain_data_with_a_version():
    mix = Mix(SOURCES, weights=[(0, {"web": 1}), (10, EVEN)], max_epochs={"code": 2})
    data = pickle.dumps(mix)
    assert b"fastbpe._" not in data
    assert mix_internals(pickle.loads(data)) == mix_internals(mix)
    with pytest.raises(fastbpe.UnsupportedError, match="Mix has format 2"):
        Mix.__new__(Mix).__setstate__({**mix.__getstate__(), "format": 2})
