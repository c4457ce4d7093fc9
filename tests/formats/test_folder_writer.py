"""A saved folder means the same to AutoTokenizer as the vocabulary does to fastbpe."""

import random

import pytest
from transformers import AutoTokenizer

import fastbpe
from fastbpe import UnsupportedError
from tests.support import samples, small_vocabularies, vocabularies
from tests.support.generated_folders import assert_same_as_transformers, generated_folder
from tests.support.hub_fixtures import pair, write


@pytest.mark.filterwarnings("ignore:.*added tokens wrongly")
@pytest.mark.parametrize("in_place", [False, True])
def test_generated_folders(in_place, tmp_path):
    for case in range(40):
        source = write(tmp_path / str(case), generated_folder(random.Random(case)))
        encoding, target = fastbpe.load(source), source if in_place else source / "new" / "saved"
        encoding.save(target)
        tokenizer = AutoTokenizer.from_pretrained(target)
        assert_same_as_transformers(encoding, tokenizer, case)
        assert_same_as_transformers(fastbpe.load(target), tokenizer, case)


def superbpe(folder):
    return fastbpe.train(
        samples.english()[:5], 400, base=fastbpe.load(folder), method="superbpe", transition_size=300
    )


def test_an_extended_vocabulary_in_its_models_folder(tmp_path):
    config = {"tokenizer_class": "GPT2Tokenizer", "eos_token": "<|end|>", "model_max_length": 7777}
    templates = {"chat_template.jinja": b"chat", "additional_chat_templates/tools.jinja": b"tools"}
    files = {"tokenizer.json": small_vocabularies.tokenizer_json(), "tokenizer_config.json": config}
    write(tmp_path, files | templates | pair() | {"config.json": {"model_type": "gpt2"}})
    extended = superbpe(tmp_path)
    with pytest.warns(UserWarning, match="give save the folder"):
        extended.save(tmp_path / "tokenizer.json")
    for folder in (tmp_path, tmp_path / "apart"):
        extended.save(folder)
        tokenizer = AutoTokenizer.from_pretrained(folder)
        assert_same_as_transformers(extended, tokenizer, texts=[samples.english()[0][:3000] + "<|end|>"])
        assert (tokenizer.model_max_length, tokenizer.chat_template["tools"]) == (7777, "tools")


def test_a_vocabulary_without_settings_keeps_the_folders(tmp_path):
    config = {"pad_token": "<|end|>", "bos_token": "<gone>", "chat_template": "chat", "auto_map": {}}
    write(tmp_path, {"tokenizer_config.json": config, "other.json": small_vocabularies.tokenizer_json()})
    fastbpe.load(tmp_path / "other.json").save(tmp_path)
    tokenizer = AutoTokenizer.from_pretrained(tmp_path)
    assert (tokenizer.special_tokens_map, tokenizer.chat_template) == ({"pad_token": "<|end|>"}, "chat")


def test_a_sentencepiece_model(tmp_path):
    encoding = fastbpe.load(vocabularies.path("mistral_sp"))
    encoding.save(f"{tmp_path}/v0.1/")
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "v0.1")
    assert tokenizer.encode(" a b</s>c") == encoding.encode(
        " a b</s>c", allowed_special="all", add_special_tokens=True
    )
    assert (tokenizer.bos_token_id, tokenizer.eos_token_id) == (1, 2)


@pytest.mark.parametrize(
    ("files", "message"),
    [({"config.json": {"model_type": "qwen2"}}, "model_type 'qwen2'"), ({"tekken.json": {}}, "tekken.json")],
)
def test_folders_that_would_overrule_it(files, message, load, tmp_path):
    folder = write(tmp_path / "model", files)
    with pytest.raises(UnsupportedError, match=message):
        load(small_vocabularies.tokenizer_json()).save(folder)
    assert [path.name for path in folder.iterdir()] == list(files)
