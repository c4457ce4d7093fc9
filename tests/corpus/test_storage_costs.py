"""What an epoch costs, as the server counts it."""

import random
from collections import Counter

import pytest

from fastbpe import Corpus, Packer
from tests.support.corpora import PACKING, save, text_of
from tests.support.documents import write
from tests.support.shard_fixtures import no_waiting_for_the_disk
from tests.support.stores import web

__all__ = ["no_waiting_for_the_disk", "web"]
LONG_ROWS = {"seq_len": 1024, "batch_size": 1}
_rng = random.Random(0)
TEXTS = [_rng.randbytes(_rng.randrange(400)).hex() for _ in range(10_000)]  # 4 MB


def epoch(url, ranks, **options):
    corpora = (Corpus(url, rank=rank, world_size=ranks, **options) for rank in range(ranks))
    return Counter(text_of(document) for corpus in corpora for document in corpus)


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(
    ("format", "compression", "cached"),
    [
        ("jsonl", "", False),
        ("megatron", "", False),
        ("jsonl", ".gz", True),
        ("parquet", "", True),
    ],
)
def test_all_ranks_together_fetch_little_more_than_the_files(
    web, tmp_path, format, compression, cached, shuffle
):
    save(tmp_path / "d", TEXTS, format, compression, random.Random(0))
    url, cache_dir = web.put_folder(tmp_path / "d"), tmp_path / "cache" if cached else None
    assert epoch(url, 4, shuffle=shuffle, cache_dir=cache_dir) == Counter(TEXTS)
    assert web.sent <= 1.5 * sum(len(content) for content, _ in web.files.values())


@pytest.mark.parametrize("shuffle", [False, True])
def test_parquet_of_many_row_groups_needs_no_cache(web, tmp_path, shuffle):
    content = write(tmp_path / "a.parquet", TEXTS, rows=300).read_bytes()
    assert epoch(web.put("a.parquet", content), 4, shuffle=shuffle) == Counter(TEXTS)
    assert web.sent <= 1.5 * len(content)


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.zst", "a.parquet", "a.arrow", "a.arrows"])
def test_a_rank_opens_its_own_files_and_a_fixed_sample(web, tmp_path, name):
    for number in range(64):
        web.put(f"{number}{name}", write(tmp_path / name, TEXTS[number:640:64]).read_bytes())
    assert next(iter(Packer(Corpus(web.url, rank=5, world_size=32, shuffle=True), **PACKING | LONG_ROWS)))
    assert len(web.opened()) <= 16 + 4
    assert epoch(web.url, 3, shuffle=True) == Counter(TEXTS[:640])
