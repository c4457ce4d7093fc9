"""Remote files, read by the real clients from servers on loopback."""

import errno
import io
import os
import pickle
import random
import sys
import traceback
from functools import partial

import pytest

from fastbpe import Corpus, Packer
from fastbpe._documents import read_ahead, retries
from fastbpe._documents.files import stat
from fastbpe._documents.storage import Storage
from tests.support.documents import NAMES, TEXTS, jsonl, numbered, write
from tests.support.encodings import small
from tests.support.shards import FORMATS, read_back, tokenize, write_lines
from tests.support.stores import SECRET, s3, store, web

__all__ = ["s3", "store", "web"]
CONTENT = random.Random(0).randbytes(50_000)


def test_every_format_reads_as_a_file_a_folder_and_a_glob(store, tmp_path):
    for number, name in enumerate(NAMES):
        url = store.put(f"deep/{number} é+{name}", write(tmp_path / name, TEXTS * 3).read_bytes())
        assert list(Corpus(url)) == TEXTS * 3
    store.put("deep/empty.jsonl", "")
    for url in (store.url, f"{store.url}/deep/", f"{store.url}/*/*.*", f"{store.url}/**/*a.*"):
        assert list(Corpus(url)) == TEXTS * 3 * len(NAMES)


@pytest.mark.parametrize("fault", [503, 429, "drop", "cut", "short", "stall"])
def test_a_passing_fault_is_retried(store, fault, monkeypatch):
    file = stat(store.put("a.bin", CONTENT))
    if fault == "stall":
        monkeypatch.setenv("FASTBPE_STORAGE_TIMEOUT", "0.3")
    store.fail(fault, name="a.bin", method="GET")
    assert file.read(10, 40_000) == CONTENT[10:40_000]
    assert not store.faults[0].times


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (503, "in 3 attempts: the server answered 503"),
        (403, "a.bin: the server answered 403"),
        ("cut", "in 3"),
    ],
)
def test_a_lasting_fault_is_one_error_that_names_the_file(store, fault, message, monkeypatch):
    monkeypatch.setenv("FASTBPE_STORAGE_RETRIES", "2")
    file = stat(store.put("a.bin", CONTENT))
    store.fail(fault, 99, name="a.bin", method="GET")
    with pytest.raises(OSError, match=message) as caught:
        file.read(0, 100)
    assert file.path in str(caught.value) and caught.value.__context__ is None
    assert 99 - store.faults[0].times == (1 if fault == 403 else 3)


def test_a_server_that_stays_silent_times_out(web, monkeypatch):
    file = stat(web.put("a.bin", CONTENT))
    monkeypatch.setenv("FASTBPE_STORAGE_TIMEOUT", "0.05")
    web.fail("stall", 99)
    with pytest.raises(TimeoutError, match=r"a\.bin in 6 attempts: the server stopped answering"):
        file.read(0, 100)


def test_waits_double_and_respect_retry_after(monkeypatch):
    waits, headers = [], iter([{}, {}, {}, {"retry-after": "30"}, {"retry-after": "9999"}, {}])
    monkeypatch.setattr(retries.time, "sleep", waits.append)

    def request():
        raise retries.StatusError(429, next(headers))

    with pytest.raises(OSError, match="in 6 attempts"):
        retries.retried(request, "read", "s3://a/b")
    assert waits == [*(pytest.approx(wait, rel=0.25) for wait in (0.5, 1, 2)), 30, 60]


@pytest.mark.parametrize("fault", [503, 403, "drop"])
def test_only_not_found_means_absent(store, fault, monkeypatch):
    monkeypatch.setenv("FASTBPE_STORAGE_RETRIES", "1")
    monkeypatch.setattr(retries.time, "sleep", int)  # huggingface_hub retries a listing by itself
    url = store.put("s/a.idx", CONTENT)
    assert stat(f"{store.url}/s/b.idx") is None and stat(f"{store.url}/s") is None
    store.fail(fault, 99)
    for look in (partial(stat, url), partial(Corpus, f"{store.url}/s"), partial(Corpus, f"{store.url}/*/*")):
        with pytest.raises(OSError, match="could not") as caught:
            look()
        assert caught.value.errno != errno.ENOENT


def test_a_folder_that_cannot_be_listed_is_not_passed_over(web):
    web.put("a/1.txt", "one"), web.put("b/2.txt", "two")
    web.fail(500, 99, name="/b/")
    for url in (web.url, f"{web.url}/*/*.txt", f"{web.url}/**"):
        with pytest.raises(OSError, match=r"could not list .*/b "):
            Corpus(url)


CHANGES = {"shrunk": CONTENT[:999], "emptied": b"", "grown": CONTENT + b"!", "replaced": CONTENT[::-1]}


@pytest.mark.parametrize("change", [*CHANGES, "deleted"])
def test_a_remote_file_that_changes_is_an_error(store, change):
    with stat(store.put("a.bin", CONTENT)).open(0) as stream:
        assert stream.read(100) == CONTENT[:100]
        store.put("a.bin", CHANGES[change]) if change in CHANGES else store.delete("a.bin")
        with pytest.raises((ValueError, FileNotFoundError), match=r"a\.bin( has changed|.*404)"):
            stream.read()


@pytest.mark.parametrize("change", CHANGES)
def test_a_local_file_that_changes_is_an_error(tmp_path, change):
    (path := tmp_path / "a.bin").write_bytes(CONTENT * 2)
    os.utime(path, (0, 0))
    file = stat(str(path))
    with pytest.raises(ValueError, match=r"a\.bin has changed"), file.open() as stream:
        stream.read(100)
        path.write_bytes(CHANGES[change] * 2)
        stream.read(99_900)
        pytest.fail("bytes of another version got out")
    with pytest.raises(ValueError, match=r"a\.bin has changed"):
        file.read(0, 10)


def test_the_stream_reads_as_a_local_one_does():
    rng = random.Random(0)
    for _ in range(100):
        until = rng.choice([None, 0, rng.randrange(len(CONTENT))])
        ours = read_ahead.open_ranges(lambda start, stop: CONTENT[start:stop], len(CONTENT), until)
        theirs = io.BytesIO(CONTENT)
        for _ in range(20):
            action, size = rng.choice(["read", "readline", "seek"]), rng.randrange(1 << rng.randrange(17))
            assert getattr(ours, action)(size) == getattr(theirs, action)(size)
        assert ours.read() == theirs.read()


def test_a_signature_is_sent_as_it_is_and_never_shown(web):
    web.signature = f"Signature={SECRET}%2F%3d&Expires=a::b*"
    url = f"{web.put('s/a.jsonl', jsonl(TEXTS) + 'bad')}?{web.signature}"
    for pattern in (url, url.replace("a.jsonl", "*.jsonl"), url.replace("a.jsonl", "")):
        assert list(Corpus(pattern, on_error="skip")) == TEXTS
    for wrong in (url, url + "x", url.replace("a.jsonl", "b.jsonl")):
        with pytest.raises((OSError, ValueError), match=r"\.jsonl") as caught:
            list(Corpus(wrong))
        assert SECRET not in "".join(traceback.format_exception(caught.value))


def test_a_question_mark_is_not_taken_for_the_whole_folder(web):
    web.put("1.txt", "one"), web.put("22.txt", "two")
    with pytest.raises(ValueError, match="starts the query"):
        Corpus(f"{web.url}/?.txt")


def test_a_corpus_takes_its_storage_to_other_processes_but_not_into_checkpoints(s3, tmp_path, monkeypatch):
    url = s3.put("a.jsonl", jsonl(TEXTS))
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"{s3.endpoint}/store-missing")
    corpus = pickle.loads(pickle.dumps(Corpus(url, storage_options=s3.options, cache_dir=tmp_path)))
    assert list(corpus) == list(corpus) == TEXTS
    assert s3.sent == len(jsonl(TEXTS).encode())
    packer = Packer(corpus, encoding=small(), batch_size=1, seq_len=8)
    assert SECRET not in f"{corpus} {packer.state_dict()}"


def test_a_server_that_ignores_ranges_is_read_and_told(web):
    web.ranges = False
    texts = numbered(3000)
    url = web.put("a.jsonl", jsonl(texts))
    with pytest.warns(UserWarning, match="ignores range requests"):
        shares = [list(Corpus(url, rank=rank, world_size=2)) for rank in range(2)]
    assert all(shares) and sorted(shares[0] + shares[1]) == sorted(texts)


@pytest.mark.parametrize("status", [403, 404])
def test_a_server_without_index_pages_still_serves_shards(web, tmp_path, status):
    tokenize(write_lines(tmp_path / "a.jsonl", TEXTS), tmp_path / "out")
    url, web.listing = web.put_folder(tmp_path / "out", "out/"), status
    web.put("texts/a.txt", "one")
    assert read_back(url) == read_back(f"{url}/") == read_back(tmp_path / "out")
    with pytest.raises(OSError, match="403" if status == 403 else "needs an index page"):
        Corpus(f"{web.url}/texts")


def test_every_shard_format_reads_and_a_failing_index_is_not_taken_for_none(store, tmp_path):
    text = write_lines(tmp_path / "a.jsonl", TEXTS)
    for format in FORMATS:
        tokenize(text, folder := tmp_path / format, format=format)
        assert read_back(store.put_folder(folder, f"{format}/")) == read_back(folder) != []
        store.delete(f"{format}/manifest.json")
        assert read_back(f"{store.url}/{format}") == read_back(folder)
    store.fail(503, 99, name=".idx")
    with pytest.raises(OSError, match=r"\.idx in 6 attempts"):
        read_back(f"{store.url}/megatron/*.bin")


def test_storage_options_reach_the_client(s3, monkeypatch):
    url = s3.put("a.bin", CONTENT)
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"{s3.endpoint}/store-missing")
    assert stat(url, Storage({"anon": True})) is None
    for options in (s3.options, {"s3": s3.options, "https": {"ssl": False}}):
        assert stat(url, Storage(options)).read(0, 9) == CONTENT[:9]


@pytest.mark.parametrize(("kind", "library", "extra"), [("http", "aiohttp", "data"), ("s3", "s3fs", "s3")])
def test_a_missing_client_names_its_extra(web, monkeypatch, kind, library, extra):
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(ImportError, match=f"pip install {library}, or fastbpe's '{extra}' extra"):
        Corpus(web.url.replace("http", kind))


def test_bad_settings_are_named(web, monkeypatch):
    with pytest.raises(TypeError, match="storage_options must be a dict"):
        Storage("anon")
    with pytest.raises(ValueError, match="cache_dir must be a local folder"):
        Storage(cache_dir=web.url)
    monkeypatch.setenv("FASTBPE_STORAGE_RETRIES", "many")
    with pytest.raises(ValueError, match="FASTBPE_STORAGE_RETRIES='many'"):
        Corpus(web.url)


def test_an_option_that_the_client_lacks_points_to_storage_options(web, s3):
    urls = [store.put("a.jsonl", jsonl(TEXTS)) for store in (s3, web)]
    with pytest.raises(TypeError, match=r"http:.*a\.jsonl: .*keyword.*storage_options.*each protocol"):
        Corpus(urls, storage_options=s3.options)
    assert list(Corpus(urls, storage_options={"s3": s3.options})) == [*TEXTS, *TEXTS]
