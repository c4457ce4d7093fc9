"""patch_tiktoken: tiktoken's modules, and the libraries that import them."""

import json
import pickle
import shutil
import subprocess
import sys
from unittest import mock

import pytest
import tiktoken
import tiktoken.load
from langchain_text_splitters import RecursiveCharacterTextSplitter, TokenTextSplitter
from mistral_common.protocol.instruct.request import ChatCompletionRequest
from mistral_common.tokens.tokenizers.mistral import MistralTokenizer
from tokenizers import Tokenizer
from transformers.integrations.tiktoken import convert_tiktoken_to_fast

import fastbpe
from fastbpe._dropin import tiktoken_load
from fastbpe._loading import download, registry
from fastbpe._vocabulary.alphabet import ALPHABET
from tests.support import encodings, vocabularies

TEXT = "Tokens don't end\n\nwhere 文字 do. <|endoftext|> 12345 🙂 " * 9
NO_NETWORK = """
import json, sys
def refuse(event, arguments):
    assert event not in ("socket.getaddrinfo", "socket.connect"), arguments
sys.addaudithook(refuse)
"""


def run(script, *arguments):
    command = [sys.executable, "-c", NO_NETWORK + script, *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.fixture
def patched():
    fastbpe.patch_tiktoken()
    yield
    fastbpe.patch_tiktoken(undo=True)


@pytest.fixture
def offline(tmp_path, monkeypatch):
    """A tiktoken cache that holds cl100k_base, and settings with which litellm fetches nothing."""
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    monkeypatch.setenv("CUSTOM_TIKTOKEN_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", str(tmp_path))
    url = f"{registry.HOST}/{registry.FILES['cl100k_base'][0]}"
    shutil.copy(vocabularies.path("cl100k_base"), download.cache_path(url))


def test_litellm(offline):
    script = """
import fastbpe
fastbpe.patch_tiktoken()
import litellm
ids = litellm.encode("gpt-4", sys.argv[1])
results = [ids, litellm.decode("gpt-4", ids), litellm.token_counter("gpt-4", text=sys.argv[1])]
assert fastbpe.get_encoding("cl100k_base").cache_info().misses and "tiktoken._tiktoken" not in sys.modules
print(json.dumps(results))
"""
    ids = vocabularies.tiktoken_oracle("cl100k_base").encode(TEXT)
    assert run(script, TEXT) == [ids, TEXT, len(ids)]


def test_langchains_splitters(offline, request):
    def split():
        sizes = {"chunk_size": 9, "chunk_overlap": 2}
        by_tokens = TokenTextSplitter("cl100k_base", allowed_special="all", **sizes)
        recursive = RecursiveCharacterTextSplitter.from_tiktoken_encoder(
            model_name="gpt-4", disallowed_special=(), **sizes
        )
        return type(by_tokens._tokenizer), by_tokens.split_text(TEXT), recursive.split_text(TEXT)

    kind, *expected = split()
    assert kind is not fastbpe.Encoding
    request.getfixturevalue("patched")
    assert split() == (fastbpe.Encoding, *expected)


def test_mistral_common(request):
    def chat():
        mistral = MistralTokenizer.v3(is_tekken=True)
        messages = [{"role": "user", "content": TEXT}]
        ids = mistral.encode_chat_completion(ChatCompletionRequest(messages=messages)).tokens
        return type(mistral.instruct_tokenizer.tokenizer._model), ids, mistral.decode(ids)

    kind, *expected = chat()
    assert kind is not fastbpe.Encoding
    request.getfixturevalue("patched")
    assert chat() == (fastbpe.Encoding, *expected)


def test_it_needs_no_tiktoken_and_leaves_none_behind():
    script = """
import importlib.util, fastbpe
sys.modules["tiktoken"] = None
fastbpe.patch_tiktoken()
import tiktoken.core
from tiktoken.load import load_tiktoken_bpe
from tiktoken.model import MODEL_TO_ENCODING
from tiktoken.registry import get_encoding
assert tiktoken.core.Encoding is fastbpe.Encoding and get_encoding is fastbpe.get_encoding
found = [importlib.util.find_spec("tiktoken").name, tiktoken.__version__, MODEL_TO_ENCODING]
fastbpe.patch_tiktoken(undo=True)
print(json.dumps([*found, [name for name in sys.modules if name.startswith("tiktoken")]]))
"""
    assert run(script) == ["tiktoken", tiktoken.__version__, tiktoken.model.MODEL_TO_ENCODING, []]


def test_modules_that_are_already_imported_change_and_change_back():
    modules = [tiktoken, tiktoken.core, tiktoken.load, tiktoken.model, tiktoken.registry]
    before = [dict(vars(module)) for module in modules]
    fastbpe.patch_tiktoken()
    fastbpe.patch_tiktoken()
    try:
        assert tiktoken.Encoding is tiktoken.core.Encoding is fastbpe.Encoding
        assert tiktoken.load.load_tiktoken_bpe is fastbpe.load_tiktoken_bpe
    finally:
        fastbpe.patch_tiktoken(undo=True)
    assert [vars(module) for module in modules] == before


def test_models_and_encodings_can_be_registered(patched):
    mine = encodings.small(b"ab")
    with (
        mock.patch.dict(tiktoken.model.MODEL_PREFIX_TO_ENCODING, {"my-": "mine"}),
        mock.patch.dict(tiktoken.registry.ENCODINGS, mine=mine),
    ):
        assert tiktoken.encoding_for_model("my-model") is mine


def test_tiktokens_pickles_open(request):
    theirs = encodings.small(b"ab", specials={"<s>": 257}, library=tiktoken)
    whole = pickle.dumps(theirs)
    with mock.patch.dict(tiktoken.registry.ENCODINGS, small=theirs):
        by_name = pickle.dumps(theirs)
    request.getfixturevalue("patched")
    ours = pickle.loads(whole)
    assert type(ours) is fastbpe.Encoding
    assert ours.encode("abc<s>", allowed_special="all") == [256, 99, 257]
    with mock.patch.dict(tiktoken.registry.ENCODINGS, small=ours):
        assert pickle.loads(by_name).encode("abc") == [256, 99]


def test_transformers_converter(tmp_path, patched):
    encoding = encodings.small(b"ab", b" ab", specials={"<s>": 258}, library=tiktoken)
    assert type(encoding) is fastbpe.Encoding
    convert_tiktoken_to_fast(encoding, tmp_path)
    assert Tokenizer.from_file(str(tmp_path / "tokenizer.json")).encode("ab abc<s>").ids == [
        256,
        257,
        99,
        258,
    ]


def test_a_dumped_rank_file_is_the_published_one(tmp_path):
    ranks = dict(reversed(vocabularies.ranks("p50k_base").items()))
    tiktoken_load.dump_tiktoken_bpe(ranks, tmp_path / "new" / "ranks")
    assert (tmp_path / "new" / "ranks").read_bytes() == vocabularies.path("p50k_base").read_bytes()


@pytest.mark.parametrize("clobber", [False, True])
@pytest.mark.parametrize("swapped", [(), ("a", "b"), ("ab", "Ġab")])
def test_data_gym_files(tmp_path, monkeypatch, swapped, clobber):
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", "")
    ids = {token: i for i, token in enumerate([*sorted(ALPHABET), "ab", "Ġab", "<|endoftext|>"])}
    ids |= dict(zip(swapped, [ids[token] for token in reversed(swapped)], strict=True))
    (tmp_path / "merges").write_text("#version\na b\nĠ ab\n", "utf-8")
    (tmp_path / "ids").write_text(json.dumps(ids))

    def outcome(module):
        paths = str(tmp_path / "merges"), str(tmp_path / "ids")
        try:
            return module.data_gym_to_mergeable_bpe_ranks(*paths, clobber_one_byte_tokens=clobber)
        except AssertionError:
            return None

    assert outcome(tiktoken_load) == outcome(tiktoken.load)
    assert (outcome(tiktoken_load) is None) == (swapped == ("ab", "Ġab") or bool(swapped and not clobber))


def test_reading_checks_the_hash(tmp_path):
    (tmp_path / "file").write_bytes(b"")
    path, empty = str(tmp_path / "file"), "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"
    assert tiktoken_load.read_file_cached(path, empty) == tiktoken_load.read_file(path) == b""
    assert tiktoken_load.check_hash(b"", empty) and not tiktoken_load.check_hash(b"a", empty)
    with pytest.raises(ValueError, match="Hash mismatch"):
        tiktoken_load.read_file_cached(path, "0" * 64)
