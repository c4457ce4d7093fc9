"""tiktoken's names, plugins, downloads and cache. Every download here is from a local server."""

import hashlib
import json
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import tiktoken
import tiktoken.load
import tiktoken.model
from tiktoken_ext import openai_public

import fastbpe
from fastbpe._encoding import encoding_internals
from fastbpe._loading import download, hub, models, registry
from tests.support import small_vocabularies, vocabularies

CANONICAL_HOST = registry.HOST
FILE = small_vocabularies.rank_file()
SHA256 = hashlib.sha256(FILE).hexdigest()


@pytest.fixture(autouse=True)
def cache(server, monkeypatch, tmp_path):
    monkeypatch.setattr(registry, "HOST", server.url)
    monkeypatch.setattr(registry, "_encodings", {})
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", str(tmp_path / "cache"))
    server.routes["/small"] = FILE
    registry._plugins.cache_clear()
    yield tmp_path / "cache"
    registry._plugins.cache_clear()


def cache_name(url):
    return hashlib.sha1(url.encode()).hexdigest()


@pytest.mark.parametrize("name", openai_public.ENCODING_CONSTRUCTORS)
def test_each_encoding_is_tiktokens(name, server, monkeypatch):
    files = []

    def ranks_at(url, expected_hash):
        files.append((url, expected_hash))
        source = Path(url).stem.replace("r50k_base", "gpt2").replace("encoder", "gpt2")
        data = small_vocabularies.rank_file(vocabularies.ranks(source)) if source == "gpt2" else None
        server.routes[url.removeprefix(CANONICAL_HOST)] = data or vocabularies.path(source).read_bytes()
        return vocabularies.ranks(source)

    def ranks_of_gpt2(encoder_json_file, encoder_json_hash, **others):
        return ranks_at(encoder_json_file, encoder_json_hash)

    monkeypatch.setattr(openai_public, "load_tiktoken_bpe", ranks_at)
    monkeypatch.setattr(openai_public, "data_gym_to_mergeable_bpe_ranks", ranks_of_gpt2)
    monkeypatch.setattr(hub.Repository, "find", lambda *arguments: str(vocabularies.path("gpt2")))
    expected = openai_public.ENCODING_CONSTRUCTORS[name]()
    encoding = fastbpe.get_encoding(name)
    assert files == [(f"{CANONICAL_HOST}/{registry.FILES[name][0]}", registry.FILES[name][1])]
    assert (encoding.name, encoding._pat_str) == (name, expected["pat_str"])
    assert list(encoding._special_tokens.items()) == list(expected["special_tokens"].items())
    assert encoding._mergeable_ranks == expected["mergeable_ranks"]
    assert fastbpe.get_encoding(name) is encoding
    assert encoding_internals(fastbpe.load(name)).fingerprint == encoding_internals(encoding).fingerprint
    assert len(server.requests) == (name != "gpt2")


def test_gpt2_comes_from_tiktokens_cache_before_the_hub(server, cache, monkeypatch):
    def unreachable(*arguments):
        raise FileNotFoundError

    monkeypatch.setattr(hub.Repository, "find", unreachable)
    path = cache / cache_name(f"{server.url}/gpt-2/encodings/main/encoder.json")
    with pytest.raises(OSError, match=f"To work offline, save .*encoder.json as {path}"):
        fastbpe.get_encoding("gpt2")
    cache.mkdir()
    # This spelling of the vocab is encoder.json byte for byte, so it passes the hash check.
    path.write_text(json.dumps(json.loads(vocabularies.path("gpt2").read_bytes())["model"]["vocab"]))
    assert fastbpe.encoding_for_model("gpt-2")._mergeable_ranks == vocabularies.ranks("gpt2")


def test_gpt2_has_one_fingerprint_from_every_source(server, cache, tmp_path):
    from_json = fastbpe.load(vocabularies.path("gpt2"))
    from_json.save(tmp_path / "gpt2.tiktoken")  # it would refuse if the ids changed
    from_hub = fastbpe.load("gpt2")
    from_hub.save(tmp_path / "saved.json")
    model = json.loads(vocabularies.path("gpt2").read_bytes())["model"]
    (tmp_path / "vocab.json").write_text(json.dumps(model["vocab"]))
    merges = [merge if isinstance(merge, str) else " ".join(merge) for merge in model["merges"]]
    (tmp_path / "merges.txt").write_text("\n".join(merges), "utf-8")
    cache.mkdir()
    (cache / cache_name(f"{server.url}/gpt-2/encodings/main/encoder.json")).write_text(
        json.dumps(model["vocab"])
    )

    sources = ["gpt2", *(tmp_path / name for name in ("gpt2.tiktoken", "saved.json", "vocab.json"))]
    encodings = [from_json, from_hub, *map(fastbpe.load, sources)]
    assert len({encoding_internals(encoding).fingerprint for encoding in encodings}) == 1
    text = "We'll  see<|endoftext|> 龘 12345 \n\n"
    for allowed in ((), "all"):
        assert len({e.encode_flat([text], allowed_special=allowed).ids.tobytes() for e in encodings}) == 1
    assert (
        encoding_internals(fastbpe.load("gpt2", special_tokens={"<|user|>": 50257})).fingerprint
        != encoding_internals(from_hub).fingerprint
    )


def test_threads_share_one_download(server):
    server.routes["/encodings/p50k_base.tiktoken"] = vocabularies.path("p50k_base").read_bytes()
    with ThreadPoolExecutor(4) as pool:
        assert len(set(map(id, list(pool.map(fastbpe.get_encoding, ["p50k_base"] * 4))))) == 1
    assert len(server.requests) == 1


def test_names_and_models_are_tiktokens():
    assert fastbpe.list_encoding_names() == tiktoken.list_encoding_names()
    assert models.BY_MODEL == tiktoken.model.MODEL_TO_ENCODING
    assert models.BY_PREFIX == tiktoken.model.MODEL_PREFIX_TO_ENCODING
    for model in [*models.BY_MODEL, *(f"{prefix}x" for prefix in models.BY_PREFIX)]:
        assert fastbpe.encoding_name_for_model(model) == tiktoken.encoding_name_for_model(model)
    with pytest.raises(KeyError, match="llama"):
        fastbpe.encoding_for_model("llama")
    for name in ("cl100k", None):
        with pytest.raises(ValueError, match=r"Unknown encoding cl100k|Expected a string"):
            fastbpe.get_encoding(name)


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    (tmp_path / "tiktoken_ext").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    yield (tmp_path / "tiktoken_ext" / "mine.py").write_text
    sys.modules.pop("tiktoken_ext.mine", None)


def test_a_plugin(plugin):
    options = {
        "name": "mine",
        "pat_str": r"\S+",
        "mergeable_ranks": small_vocabularies.RANKS,
        "special_tokens": {"<a>": 260},
    }
    plugin(f"ENCODING_CONSTRUCTORS = {{'mine': lambda: {options | {'explicit_n_vocab': 261}!r}}}")
    assert fastbpe.list_encoding_names()[-1] == "mine"
    for encoding in (fastbpe.get_encoding("mine"), fastbpe.load("mine")):
        assert encoding.encode("he ll<a>", allowed_special="all") == [256, 257, 260]


@pytest.mark.parametrize(
    ("source", "message"), [("", "does not define"), ("ENCODING_CONSTRUCTORS = {'gpt2': dict}", "Duplicate")]
)
def test_a_broken_plugin_fails_every_time(plugin, source, message):
    plugin(source)
    for _ in range(2):
        with pytest.raises(ValueError, match=message):
            fastbpe.list_encoding_names()


@pytest.mark.parametrize("variable", ["TIKTOKEN_CACHE_DIR", "DATA_GYM_CACHE_DIR", None])
@pytest.mark.parametrize("order", [1, -1])
def test_the_cache_is_shared_with_tiktoken(variable, order, server, monkeypatch, tmp_path):
    monkeypatch.delenv("TIKTOKEN_CACHE_DIR")
    monkeypatch.delenv("DATA_GYM_CACHE_DIR", raising=False)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    if variable:
        monkeypatch.setenv(variable, str(tmp_path / "chosen"))
    for read in [fastbpe.load_tiktoken_bpe, tiktoken.load.load_tiktoken_bpe][::order]:
        assert read(f"{server.url}/small", SHA256) == small_vocabularies.RANKS
    assert len(server.requests) == len(list(tmp_path.glob("*/*"))) == 1


def test_an_empty_variable_turns_the_cache_off(server, monkeypatch):
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", "")
    for _ in range(2):
        assert fastbpe.load_tiktoken_bpe(f"{server.url}/small") == small_vocabularies.RANKS
    assert len(server.requests) == 2
    with pytest.raises(ValueError, match="Hash mismatch"):
        fastbpe.load_tiktoken_bpe(f"{server.url}/small", "0" * 64)


def test_a_damaged_copy_is_replaced_and_a_wrong_download_is_not_kept(server, cache):
    url = f"{server.url}/small"
    with pytest.raises(ValueError, match=f"Hash mismatch for {url}"):
        fastbpe.load_tiktoken_bpe(url, "0" * 64)
    assert not cache.exists()
    cache.mkdir()
    (cache / cache_name(url)).write_bytes(FILE[:100])
    assert fastbpe.load_tiktoken_bpe(url, SHA256) == small_vocabularies.RANKS
    assert [path.read_bytes() for path in cache.iterdir()] == [FILE]


def test_a_web_page_in_place_of_the_file_is_not_kept(server, cache):
    server.routes["/page"] = b"<html>Please sign in</html>"
    with pytest.raises(ValueError, match="line 1"):
        fastbpe.load_tiktoken_bpe(f"{server.url}/page")
    assert not cache.exists()


def test_only_a_chosen_cache_must_be_writable(server, cache, monkeypatch, tmp_path):
    cache.write_text("a file")
    with pytest.raises(OSError, match="cache"):
        fastbpe.load_tiktoken_bpe(f"{server.url}/small")
    monkeypatch.delenv("TIKTOKEN_CACHE_DIR")
    monkeypatch.delenv("DATA_GYM_CACHE_DIR", raising=False)
    monkeypatch.setattr(tempfile, "tempdir", str(cache))
    assert fastbpe.load_tiktoken_bpe(f"{server.url}/small") == small_vocabularies.RANKS


@pytest.mark.parametrize("fault", ["404", "early", "timed out", "BadStatusLine"])
def test_a_failed_download_says_which_file_to_put_where(fault, server, cache, monkeypatch):
    over = threading.Event()
    server.routes["/encodings/p50k_base.tiktoken"] = {
        "404": lambda handler: handler.answer(404),
        "early": lambda handler: handler.answer(200, FILE, {"Content-Length": len(FILE) + 1}),
        "timed out": lambda handler: over.wait(60),
        "BadStatusLine": lambda handler: handler.wfile.write(b"nonsense\r\n"),
    }[fault]
    if fault == "timed out":
        monkeypatch.setattr(download, "TIMEOUT", 0.1)
    url = f"{server.url}/encodings/p50k_base.tiktoken"
    with pytest.raises(
        OSError, match=f"cannot download {url}: .*{fault}.* save it as {cache / cache_name(url)}"
    ):
        fastbpe.get_encoding("p50k_base")
    over.set()
    assert not cache.exists()


def test_a_download_is_bounded_in_size_and_time(server, monkeypatch):
    server.routes["/huge"] = lambda handler: handler.answer(200, headers={"Content-Length": 2**40})
    with pytest.raises(fastbpe.UnsupportedError, match="limit"):
        fastbpe.load_tiktoken_bpe(f"{server.url}/huge")
    monkeypatch.setattr(download, "DEADLINE", -1)
    with pytest.raises(OSError, match="timed out"):
        fastbpe.load_tiktoken_bpe(f"{server.url}/small")


def test_a_local_file_is_read_afresh(tmp_path):
    path = tmp_path / "ranks"
    path.write_bytes(FILE)
    assert fastbpe.load_tiktoken_bpe(path, expected_hash=SHA256) == small_vocabularies.RANKS
    path.write_bytes(b"YQ== 0\n= 1\n")
    assert fastbpe.load_tiktoken_bpe(str(path)) == {b"a": 0, b"": 1}
    with pytest.raises(ValueError, match="Hash mismatch"):
        fastbpe.load_tiktoken_bpe(path, SHA256)
