"""Remote files, read by the real clients from servers on loopback."""

import random

import pytest

from fastbpe import Corpus
from fastbpe._documents.files import stat
from tests.support.documents import NAMES, TEXTS, write
from tests.support.stores import store

__all__ = ["store"]

CONTENT = random.Random(0).randbytes(50_000)


def test_every_format_reads_as_a_file_a_folder_and_a_glob(store, tmp_path):
    for name in NAMES:
        store.put(f"deep/{name}", write(tmp_path / name, TEXTS * 3).read_bytes())
        assert list(Corpus(f"{store.url}/deep/{name}")) == TEXTS * 3
    for url in (store.url, f"{store.url}/deep/", f"{store.url}/*/a.*", f"{store.url}/**/a.*"):
        assert list(Corpus(url)) == TEXTS * 3 * len(NAMES)


@pytest.mark.parametrize("fault", [503, 429, "drop", "cut", "short"])
def test_a_passing_fault_is_retried(store, fault):
    file = stat(store.put("a.bin", CONTENT))
    store.fail(fault, 2, name="a.bin", method="GET")
    assert file.read(10, 40_000) == CONTENT[10:40_000]
    assert not store.faults[0].times
