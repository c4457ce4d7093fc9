"""`load`: its options, folders, the Hub and live objects."""

import contextlib
import json
import subprocess
import sys

import huggingface_hub
import pytest
import tiktoken
from tokenizers import Tokenizer, pre_tokenizers

import fastbpe
from fastbpe import UnsupportedError, VocabularyError
from fastbpe._encoding import encoding_internals
from tests.support import small_vocabularies, vocabularies
from tests.support.hub_fixtures import pair, write


def test_patterns(load):
    assert (
        load(small_vocabularies.rank_file(), pattern="cl100k")._pat_str
        == vocabularies.PATTERNS["cl100k_base"]
    )
    assert load(small_vocabularies.rank_file(), pattern=r"\S+|\s").encode(" hell") == [32, 258]
    assert load(small_vocabularies.tokenizer_json(), pattern="gpt2").encode(" hell") == [259]
    with pytest.raises(ValueError, match="splits text in its own way"):
        load(small_vocabularies.tokenizer_json(), pattern="o200k")
    for misspelt in ("cl100k_base", "qwen2.5", ""):
        with pytest.raises(ValueError, match="unknown pattern"):
            load(small_vocabularies.rank_file(), pattern=misspelt)


def test_special_tokens_replace_a_rank_files_and_extend_others(load):
    encoding = fastbpe.load(vocabularies.path("p50k_base"), special_tokens={"<a>": 60000, "<b>": 60000})
    assert (encoding.special_tokens_set, encoding.eos_id) == ({"<a>", "<b>"}, None)
    encoding = load(small_vocabularies.tokenizer_json(), special_tokens={"<a>": 300})
    assert encoding.encode("<a><|end|>", allowed_special="all") == [300, 260]
    for specials, message in [
        ({"<a>": 256}, "which is b'he'"),
        ({"<|end|>": 270}, "has id 260"),
        ({"": 300}, "empty"),
    ]:
        with pytest.raises(VocabularyError, match=message):
            load(small_vocabularies.tokenizer_json(), special_tokens=specials)


@pytest.mark.parametrize(
    "options",
    [{"pattern": 5}, {"special_tokens": ["<a>"]}, {"special_tokens": {"<a>": "1"}}, {"revision": 1}],
)
def test_wrong_types(load, options):
    with pytest.raises(TypeError):
        load(small_vocabularies.tokenizer_json(), **options)


def test_sources_that_are_not_there(tmp_path):
    for source in (None, 5, b"gpt2"):
        with pytest.raises(TypeError, match="source must be"):
            fastbpe.load(source)
    for source in (tmp_path / "gpt2", "models/tokenizer.json", "./gpt2", ""):
        with pytest.raises(FileNotFoundError, match="No such file"):
            fastbpe.load(source)
    with pytest.raises(FileNotFoundError, match="holds no vocabulary"):
        fastbpe.load(tmp_path)
    with pytest.raises(ValueError, match="revision= is for Hub models"):
        fastbpe.load(tmp_path, revision="main")
    with pytest.raises(UnsupportedError, match="WordPiece"):
        fastbpe.load(write(tmp_path, {"vocab.txt": b"[PAD]"}))


def test_loading_a_file_imports_nothing_heavy():
    code = "import fastbpe, sys; fastbpe.load(sys.argv[1]).encode('a'); print(*sys.modules)"
    modules = subprocess.check_output(
        [sys.executable, "-c", code, vocabularies.path("gpt2")], text=True
    ).split()
    assert not {"huggingface_hub", "urllib.request", "regex", "tiktoken", "tokenizers"} & set(modules)


def test_settings_beside_a_tokenizer_json(tmp_path):
    config = {
        "bos_token": "he",
        "eos_token": {"content": "<|end|>"},
        "added_tokens_decoder": {"261": {"content": "<x>", "special": True}},
    }
    document = small_vocabularies.tokenizer_json()
    write(tmp_path, {"tokenizer.json": document, "other.json": document, "tokenizer_config.json": config})
    write(tmp_path, {"tokenizer.model": b"not preferred"})
    for source in (tmp_path, str(tmp_path / "tokenizer.json")):
        encoding = fastbpe.load(source)
        assert (encoding.name, encoding.bos_id, encoding.eos_id) == (tmp_path.name, 256, 260)
        assert encoding.encode("<x>", allowed_special="all") == [261]
    assert fastbpe.load(tmp_path / "other.json").eos_id is None
    write(tmp_path, {"tokenizer_config.json": {}, "special_tokens_map.json": {"eos_token": "<|end|>"}})
    assert fastbpe.load(tmp_path).eos_id == 260


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (b'{"bos_token": ', "tokenizer_config.json beside it: the JSON is damaged"),
        ({"bos_token": 5}, "must be a string"),
        ({"extra_special_tokens": "<x>"}, "must be a list"),
        ({"chat_template": [{"name": "a"}]}, "has no 'template'"),
        ({"added_tokens_decoder": {"x": {"content": "<x>"}}}, "not 'x'"),
    ],
)
def test_damaged_settings(tmp_path, config, message):
    with pytest.raises(VocabularyError, match=message):
        fastbpe.load(
            write(
                tmp_path,
                {"tokenizer.json": small_vocabularies.tokenizer_json(), "tokenizer_config.json": config},
            )
        )


def test_settings_beside_a_sentencepiece_model(tmp_path):
    config = {"add_bos_token": False, "add_eos_token": True, "eos_token": "<|im_end|>"}
    config["added_tokens_decoder"] = {"32000": {"content": "<|im_end|>", "special": True}}
    write(
        tmp_path,
        {"tokenizer.model": vocabularies.path("mistral_sp").read_bytes(), "tokenizer_config.json": config},
    )
    assert fastbpe.load(tmp_path).encode("a", add_special_tokens=True) == [264, 32000]


def test_settings_rename_the_special_tokens_of_a_known_rank_file(tmp_path):
    listed = {"128004": "<|reserved_special_token_2|>", "128005": "<think>"}
    config = {"added_tokens_decoder": {i: {"content": text, "special": True} for i, text in listed.items()}}
    ranks = vocabularies.path("llama3").read_bytes()
    specials = fastbpe.load(
        write(tmp_path, {"tokenizer.model": ranks, "tokenizer_config.json": config})
    )._special_tokens
    assert [specials[text] for text in [*listed.values(), "<|eot_id|>"]] == [128004, 128005, 128009]
    assert "<|step_id|>" not in specials


@pytest.mark.parametrize("name", ["gpt2", "roberta"])
def test_vocab_and_merges_equal_the_tokenizer_json(name, tmp_path):
    # Both as transformers 4 saved them: version 5 no longer assumes that <mask> takes the space before it.
    mask = {"mask_token": {"content": "<mask>", "lstrip": True}} if name == "roberta" else {}
    files = {**pair(name), "config.json": {"model_type": name}, "special_tokens_map.json": mask}
    encoding = fastbpe.load(write(tmp_path, files))
    oracle = Tokenizer.from_file(str(vocabularies.path(name)))
    for text in [*small_vocabularies.texts()[::4], "a <mask> <s><|endoftext|>"]:
        assert (
            encoding.encode(text, allowed_special="all", add_special_tokens=True) == oracle.encode(text).ids
        )
    lines = (tmp_path / "merges.txt").read_bytes().splitlines(keepends=True)
    with pytest.raises(VocabularyError, match="cut short"):
        fastbpe.load(write(tmp_path, {"merges.txt": b"".join(lines[:40000])}))


@pytest.mark.parametrize(
    "names", [("vocab.json", "merges.txt"), ("encoder.json", "vocab.bpe"), ("a-vocab.json", "a-merges.txt")]
)
def test_either_file_of_a_pair_finds_the_other(names, tmp_path):
    vocab, merges = pair().values()
    write(tmp_path, {names[0]: vocab, names[1]: b"\xef\xbb\xbf" + merges.replace(b"\n", b" \r\n\r\n")})
    assert [fastbpe.load(tmp_path / name).encode("hell hell") for name in names] == [[258, 259]] * 2


def test_the_tokenizer_class_decides_how_a_pair_splits(tmp_path):
    def load(config, **options):
        return fastbpe.load(write(tmp_path, {**pair(), "tokenizer_config.json": config}), **options)

    write(tmp_path, {"added_tokens.json": {"<x>": 260}})
    assert load({"add_prefix_space": True}).encode("hell<x>") == [259, 260]
    assert load({"tokenizer_class": "Qwen2Tokenizer"}).encode("e\u0301") == [195, 169]
    with pytest.raises(UnsupportedError, match="what NovelTokenizer does to text is not known"):
        load({"tokenizer_class": "NovelTokenizer"})
    assert load({"tokenizer_class": "NovelTokenizer"}, pattern=r"\S+|\s").encode(" hell") == [32, 258]


@pytest.mark.parametrize(
    ("vocab", "merges", "message"),
    [
        ({"Ġ": 3, "a": 0, "b</w>": 1, "ab</w>": 2}, b"a b</w>", "end_of_word_suffix"),
        ({"▁": 0, "a": 1, "▁a": 2}, "▁ a".encode(), "not in GPT-2's byte alphabet"),
        ({"a": 0}, b"#version: 0.2\n", "merges is empty"),
        ({"a": 0}, b"a \xff", "not UTF-8"),
    ],
)
def test_pairs_of_other_kinds(tmp_path, vocab, merges, message):
    with pytest.raises(VocabularyError, match=message):
        fastbpe.load(write(tmp_path, {"vocab.json": vocab, "merges.txt": merges}))


def test_hub_revisions_and_offline_mode(hub, server, monkeypatch):
    hub(
        "org/new",
        {
            "tokenizer.json": small_vocabularies.tokenizer_json(),
            "tokenizer_config.json": {"eos_token": "<|end|>"},
        },
    )
    hub("org/new", {"tokenizer.json": small_vocabularies.tokenizer_json({"merges": []})}, "v2")
    hub("org/old", pair())
    for offline in (False, True):
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", offline)
        server.requests.clear()
        encoding = fastbpe.load("org/new")
        assert (encoding.name, encoding.encode("he"), encoding.eos_id) == ("org/new", [256], 260)
        assert fastbpe.load("org/new", revision="v2").encode("he") == [104, 101]
        assert fastbpe.load("org/old").encode("he") == [256]
        assert bool(server.requests) != offline
    with pytest.raises(FileNotFoundError, match=r"no tokenizer\.json of it in the cache\. To work offline"):
        fastbpe.load("org/other")


def test_offline_with_a_cache_that_another_tool_filled(hub, monkeypatch):
    hub("org/old", {**pair(), "tokenizer_config.json": {}})
    for file in pair():
        huggingface_hub.hf_hub_download("org/old", file)
    with monkeypatch.context() as patch:
        patch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
        with pytest.raises(OSError, match=r"cannot get tokenizer_config\.json .* the cache lacks it"):
            fastbpe.load("org/old")
    huggingface_hub.hf_hub_download("org/old", "tokenizer_config.json")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    with pytest.warns(UserWarning, match="using the cached vocab.json"):
        assert fastbpe.load("org/old").encode("he") == [256]


@pytest.mark.parametrize("file", ["tokenizer_config.json", "special_tokens_map.json", "config.json"])
@pytest.mark.parametrize("status", [403, 429, 500])
def test_a_file_that_the_hub_refuses_is_not_an_absent_one(hub, file, status):
    hub("org/busy", {"tokenizer.json": small_vocabularies.tokenizer_json(), file: status})
    with pytest.raises(OSError, match=f"(?s)cannot get {file} of 'org/busy'.*{status}"):
        fastbpe.load("org/busy")


def test_a_mirrors_plain_404_means_absent(hub):
    files = {"tokenizer.json": 404, "tokenizer_config.json": 404, "added_tokens.json": {"<x>": 260}}
    hub("org/mirrored", pair() | files)
    assert fastbpe.load("org/mirrored").encode("he<x>") == [256, 260]


def test_offline_behind_a_mirror_only_a_missing_template_is_told(hub, monkeypatch, tmp_path):
    files = {"tokenizer.json": small_vocabularies.tokenizer_json(), "chat_template.jinja": 404}
    hub("org/chat", files | {"tokenizer_config.json": {"chat_template": "chat"}})
    hub("org/base", files)
    for offline in (False, True):
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", offline)
        chat, base = fastbpe.load("org/chat"), fastbpe.load("org/base")
    assert encoding_internals(chat).vocabulary.settings.unread == ()
    with pytest.warns(UserWarning, match="no chat template is saved"):
        base.save(tmp_path / "saved")


def test_subfolders_and_chat_templates(hub, server, tmp_path):
    files = {
        "tokenizer.json": small_vocabularies.tokenizer_json(),
        "tokenizer_config.json": {"eos_token": "<|end|>", "chat_template": "old"},
    }
    templates = {"chat_template.jinja": b"new", "additional_chat_templates/tool_use.jinja": b"tools"}
    files = {f"text/{name}": content for name, content in files.items()} | files | templates
    hub("org/parts", files)
    for source in ("org/parts", write(tmp_path / "parts", files)):
        inner, outer = (
            encoding_internals(fastbpe.load(source, subfolder=subfolder)).vocabulary.settings
            for subfolder in ("text", None)
        )
        assert (inner.chat_templates, inner.special_tokens) == ({"default": "old"}, {"eos_token": "<|end|>"})
        assert outer.chat_templates == {"default": "new", "tool_use": "tools"}
        with pytest.raises(FileNotFoundError, match="holds no vocabulary"):
            fastbpe.load(source, subfolder="image")
    server.requests.clear()
    fastbpe.load("org/parts", subfolder="text")
    assert len(server.requests) == 1  # for the commit: the cache knows the rest
    with pytest.raises(ValueError, match="subfolder= is for"):
        fastbpe.load(tmp_path / "parts" / "tokenizer.json", subfolder="text")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("status", [403, 404, 429])
def test_a_failed_listing_of_chat_templates_is_told(hub, server, monkeypatch, status):
    hub("org/chat", {"tokenizer.json": small_vocabularies.tokenizer_json(), "chat_template.jinja": b"chat"})
    listing = "/api/models/org/chat/tree/main/additional_chat_templates?recursive=false&expand=false"
    server.routes[listing] = lambda handler: handler.answer(status)
    told = pytest.warns(UserWarning, match=f"the list of additional_chat_templates/ of 'org/chat'.*{status}")
    with contextlib.nullcontext() if status == 404 else told:
        online = fastbpe.load("org/chat")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    for encoding in (online, fastbpe.load("org/chat")):
        assert encoding_internals(encoding).vocabulary.settings.chat_templates == {"default": "chat"}


def test_hub_errors(hub):
    hub("org/weights", {"config.json": {}})
    with pytest.raises(FileNotFoundError, match="holds no vocabulary"):
        fastbpe.load("org/weights")
    with pytest.raises(FileNotFoundError, match="no revision 'v9'"):
        fastbpe.load("org/weights", revision="v9")
    with pytest.raises(FileNotFoundError, match="org/weights/text at revision 'main' holds no vocabulary"):
        fastbpe.load("org/weights", revision="main", subfolder="text")
    for name, meant in (("cl100k", "cl100k_base"), ("gpt-4o", "o200k_base")):
        with pytest.raises(FileNotFoundError, match=f"'{name}' is not a file, .* Did you mean '{meant}'"):
            fastbpe.load(name)
    with pytest.raises(PermissionError, match="gated"):
        fastbpe.load("org/gated")


def test_a_real_model_by_id_and_as_a_transformers_object():
    from transformers import AutoTokenizer

    model = vocabularies.ON_THE_HUB["smollm2"]
    tokenizer, text = AutoTokenizer.from_pretrained(model), "<|im_start|>user\n2024 <new>"
    for source in (model, tokenizer):
        encoding = fastbpe.load(source)
        assert encoding.encode(text, allowed_special="all") == tokenizer.encode(text)
        assert (
            (encoding.bos_id, encoding.eos_id) == (tokenizer.bos_token_id, tokenizer.eos_token_id) == (1, 2)
        )
    tokenizer.add_tokens(["<new>"])
    assert fastbpe.load(tokenizer).encode("<new>") == tokenizer.encode("<new>") == [49152]


def test_live_objects():
    options = {
        "pat_str": r"\S+|\s",
        "mergeable_ranks": small_vocabularies.RANKS,
        "special_tokens": {"<|end|>": 260},
    }
    encoding = fastbpe.load(tiktoken.Encoding("mine", **options))
    assert (encoding.name, encoding.encode(" hell<|end|>", allowed_special="all")) == ("mine", [32, 258, 260])
    assert fastbpe.load(encoding, pattern="gpt2").encode(" hell") == [259]
    tokenizer = Tokenizer.from_str(json.dumps(small_vocabularies.tokenizer_json()))
    assert fastbpe.load(tokenizer).encode(" hell") == [259]
    tokenizer.pre_tokenizer = pre_tokenizers.PreTokenizer.custom(object())
    with pytest.raises(UnsupportedError, match="written in Python"):
        fastbpe.load(tokenizer)
