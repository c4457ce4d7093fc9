"""Inputs that change during a call. Its result is then anything or an error, but never a crash."""

import contextlib
import random

import numpy as np
import pytest

import fastbpe
from fastbpe._core.rules import Rules
from fastbpe._core.texts import Texts
from fastbpe._documents import records
from fastbpe._encoding.normal_forms import normal_check
from fastbpe._vocabulary.model import AddedToken
from tests.support.encodings import small
from tests.support.engines import PLAIN, WORDS, build, random_ranks
from tests.support.interference import busy


def flickering(array, *contents):
    """Overwrites the array again and again. NumPy lets go of the GIL for that, so it is truly at once."""

    def overwrite():
        for content in contents:
            array[:] = content

    return busy(overwrite)


@pytest.mark.parametrize("scanner", ["o200k", "deepseek", "none"])
def test_a_buffer_that_is_written_to(kernel, scanner):
    ranks = random_ranks(random.Random(0), "aB 中😀\n", 200)
    engine, added = build(ranks, scanner), Rules([AddedToken("aB", 999, lstrip=True, single_word=True)])
    sound = np.frombuffer("aB 中😀\n 1".encode() * 24_000, np.uint8)
    data = sound.copy()
    with flickering(data, np.roll(sound, 1), sound, np.full_like(sound, 0xF4), sound, sound):
        for rules in [PLAIN, added, WORDS] * 3:
            normal_check("NFC").failing(Texts([data]))
            engine.cut_before(data, 5000, rules)
            with contextlib.suppress(ValueError):
                assert engine.encode_array(data, rules, 2).max() <= 999
    assert engine.encode_list(data, PLAIN) == build(ranks, scanner, 0).encode_list(sound, PLAIN)


def test_offsets_and_ids_that_are_written_to():
    encoding, data = small(), np.full(100_000, 97, np.uint8)
    sound = np.arange(len(data) + 1)
    offsets, ids = sound.copy(), sound % 256
    with flickering(offsets, sound << 40, sound, -sound, sound), flickering(ids, sound << 20, sound % 256):
        for _ in range(20):
            with contextlib.suppress(ValueError):
                assert records.find_invalid(data, offsets) == []
            with contextlib.suppress(ValueError):
                (texts := Texts()).add_buffer(data, offsets)
                assert texts.units <= len(data)
            with contextlib.suppress(ValueError):
                assert records.gather(data, offsets[:-1], offsets[1:])[0].min(initial=97) == 97
            with contextlib.suppress(KeyError, OverflowError):
                assert len(encoding.decode_bytes(ids)) == len(ids)


def test_a_bytearray_cannot_shrink_under_a_call():
    data = bytearray(b"abc" * 1000)

    def documents():
        yield data
        data.clear()

    with pytest.raises(BufferError):
        small().encode_flat(documents())


def test_a_list_of_texts_that_is_emptied():
    encoding, texts = small(), []

    def replace_all():
        texts.clear()
        texts.extend(str(n) * 40_000 for n in range(10))

    with busy(replace_all):
        for _ in range(10):
            assert all(len(row) == 40_000 and row.min() == row.max() for row in encoding.encode_flat(texts))


class Saboteur:
    """An id that empties its own list when it is read, as another thread could at that very moment."""

    def __init__(self, victim):
        self.victim = victim

    def __index__(self):
        self.victim.clear()
        return 97


def sabotaged():
    ids = [98] * 2000
    ids[1500] = Saboteur(ids)
    return ids


def test_a_list_of_ids_that_is_emptied():
    assert small().decode(sabotaged()) == "b" * 1500 + "a"
    assert len(fastbpe.PackedIds(sabotaged())) == 2000
    with pytest.raises(ValueError, match="changed while it was read"):
        list(fastbpe.Packer(iter([sabotaged()]), batch_size=1, seq_len=8))
