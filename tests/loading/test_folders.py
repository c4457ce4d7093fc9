"""A model's folder means what it means to AutoTokenizer."""

import pickle
import random
import sys

import pytest
from transformers import AutoTokenizer
from transformers.models.auto.tokenization_auto import TOKENIZER_MAPPING_NAMES

import fastbpe
from fastbpe._encoding import encoding_internals
from fastbpe._formats import sidecars
from fastbpe._formats.tokenizer_classes import CLASSES
from tests.support import small_vocabularies, vocabularies
from tests.support.generated_folders import assert_same_as_transformers, generated_folder
from tests.support.hub_fixtures import pair, write


@pytest.mark.filterwarnings("ignore:.*added tokens wrongly")
@pytest.mark.parametrize("seed", range(4))
def test_generated_folders(seed, tmp_path):
    for case in range(seed * 40, seed * 40 + 40):
        files = generated_folder(random.Random(case))
        folder = write(tmp_path / str(case), files)
        shown = {name: content for name, content in files.items() if name not in pair()}
        assert_same_as_transformers(
            fastbpe.load(folder), AutoTokenizer.from_pretrained(folder), (case, shown)
        )


@pytest.mark.skipif(sys.version_info < (3, 11), reason="the last transformers for 3.10 lacks some types")
def test_the_class_of_each_model_type_is_transformers():
    for name, kind in CLASSES.items():
        for model_type in kind.model_types.split():
            theirs = TOKENIZER_MAPPING_NAMES[model_type].replace("MistralCommon", "Tokenizers")
            assert theirs.removesuffix("Fast").removesuffix("Tokenizer") == name, model_type


def test_opt_is_not_taken_for_roberta(tmp_path):
    config = {"add_bos_token": True, "bos_token": "</s>", "eos_token": "</s>", "unk_token": "</s>"}
    files = {"tokenizer_config.json": config | {"pad_token": "<pad>"}, "config.json": {"model_type": "opt"}}
    encoding = fastbpe.load(write(tmp_path, pair("roberta") | files))
    assert encoding.encode("Hello world", add_special_tokens=True) == [2, 31414, 232]
    assert (encoding.special_tokens_set, encoding.decode([0, 50264])) == ({"</s>", "<pad>"}, "<s><mask>")
    for name in files:
        (tmp_path / name).unlink()
    with pytest.warns(UserWarning, match="names no tokenizer_class or model_type"):
        assert fastbpe.load(tmp_path).encode("Hello world", add_special_tokens=True) == [31414, 232]


def test_a_listed_token_whose_id_is_taken_is_left_out(tmp_path):
    config = {"added_tokens_decoder": {"260": {"content": "end"}}}
    write(tmp_path, {"tokenizer.json": small_vocabularies.tokenizer_json(), "tokenizer_config.json": config})
    with pytest.warns(UserWarning, match=r"'end' is left out, since 260 is the id of b'<\|end\|>'"):
        assert fastbpe.load(tmp_path).encode("end<|end|>", allowed_special="all") == [*b"end", 260]


def test_tekken_wins_over_a_tokenizer_json_with_another_pattern(tmp_path):
    tekken = fastbpe.load(
        write(tmp_path, {"tekken.json": small_vocabularies.tekken_json(default_vocab_size=290)})
    )
    tekken.save(tmp_path / "tokenizer.json")
    assert encoding_internals(fastbpe.load(tmp_path)).vocabulary.family == "tokenizers"
    write(tmp_path, {"tekken.json": small_vocabularies.tekken_json(pattern=r"\S+|\s")})
    with pytest.warns(UserWarning, match="unlike its tekken.json"):
        assert fastbpe.load(tmp_path).encode(" hell") == [62, 288]
    assert fastbpe.load(tmp_path / "tokenizer.json").encode(" hell") == [289]


def test_no_dummy_prefix_where_the_config_turns_it_off(tmp_path):
    config = {"tokenizer_class": "LlamaTokenizer", "add_prefix_space": False, "add_bos_token": True}
    model = vocabularies.path("mistral_sp").read_bytes()
    write(tmp_path, {"tokenizer.model": model, "tokenizer_config.json": config})
    encoding, tokenizer = fastbpe.load(tmp_path), AutoTokenizer.from_pretrained(tmp_path)
    for text in ("Hello world", " Hello"):
        ids = encoding.encode(text, add_special_tokens=True)
        assert (ids, encoding.decode(ids[1:])) == (tokenizer.encode(text), text)


def test_a_processors_template_counts_where_the_tokenizer_has_none(tmp_path):
    files = {"tokenizer_config.json": {"processor_class": "P"}, "chat_template.json": {"chat_template": "x"}}
    assert sidecars.read(sidecars.Folder(str(write(tmp_path, files)))).chat_templates == {"default": "x"}


def test_settings_survive_pickling_and_come_from_live_tokenizers(tmp_path):
    config = {
        "pad_token": "<pad>",
        "extra_special_tokens": ["<x>"],
        "chat_template": "t",
        "padding_side": "left",
    }
    write(tmp_path, {"tokenizer.json": small_vocabularies.tokenizer_json(), "tokenizer_config.json": config})
    tokenizer = AutoTokenizer.from_pretrained(tmp_path)
    for source in (tmp_path, tokenizer):
        assert_same_as_transformers(pickle.loads(pickle.dumps(fastbpe.load(source))), tokenizer)
