"""What it costs a process to find its share of many files."""

import warnings

import pytest

from fastbpe import Corpus
from fastbpe._documents.files import File
from tests.support.documents import write


@pytest.fixture
def paths(tmp_path):
    return [write(tmp_path / f"{file:03}.jsonl", [f"{file} {i}" for i in range(3)]) for file in range(200)]


def test_a_rank_opens_its_own_files_and_a_sample(paths, monkeypatch):
    def recorded(method):
        return lambda file, *arguments, **options: (
            opened.add(file.path) or method(file, *arguments, **options)
        )

    opened = set()
    for name in ("open", "ranges", "read"):
        monkeypatch.setattr(File, name, recorded(getattr(File, name)))
    own = {text.split()[0] for text in Corpus(paths, rank=5, world_size=50)}
    assert 4 <= len(own) < len(opened) <= len(own) + 18


def test_a_misnamed_file_outside_the_sample_is_read_once(paths):
    paths[1].write_text(paths[1].read_text(), "utf-16")
    paths[2].write_bytes(write(paths[2].with_suffix(".jsonl.gz"), [f"2 {i}" for i in range(3)]).read_bytes())
    texts = [text for rank in range(67) for text in Corpus(paths[:40], rank=rank, world_size=67)]
    assert sorted(texts) == sorted(f"{file} {i}" for file in range(40) for i in range(3))


def test_the_cost_of_shuffling_many_weighted_sources_is_told_at_the_start(paths):
    with pytest.warns(UserWarning, match=r"1040 files open and 2080 MiB.*fastbpe\.Mix"):
        Corpus(paths[:130], weights=[1] * 130, shuffle=True)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        Corpus(paths[:130], weights=[1] * 130)
        Corpus(paths[:10], weights=[1] * 10, shuffle=True)
