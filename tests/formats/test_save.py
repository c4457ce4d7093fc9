import json
import random

import pytest
import tiktoken
from sentencepiece import SentencePieceProcessor
from tokenizers import Tokenizer, processors

import fastbpe
from fastbpe import UnsupportedError
from tests.support import generated_models, small_vocabularies, vocabularies


def saved_json(encoding, tmp_path):
    """The saved file as tokenizers reads it, special tokens matching and not, and as fastbpe does."""
    encoding.save(tmp_path / "saved.json")
    text = (tmp_path / "saved.json").read_text("utf-8")
    return small_vocabularies.plain_tokenizer(text), fastbpe.load(tmp_path / "saved.json")


def assert_same_ids(encoding, tokenizer, reloaded, texts):
    for allowed in ((), "all"):
        tokenizer.encode_special_tokens = not allowed
        for text in texts:
            options = {"allowed_special": allowed, "disallowed_special": (), "add_special_tokens": True}
            ids = encoding.encode(text, **options)
            assert tokenizer.encode(text).ids == ids == reloaded.encode(text, **options), text


@pytest.mark.parametrize("name", ["p50k_base", "cl100k_base", "roberta", "modernbert", "mistral_sp"])
def test_real_vocabularies_as_tokenizer_json(name, tmp_path):
    encoding = fastbpe.load(vocabularies.path(name))
    tokenizer, reloaded = saved_json(encoding, tmp_path)
    texts = [
        *small_vocabularies.texts(),
        " a ".join(encoding.special_tokens_set),
        *("a" + " " * n + "b" for n in range(40)),
    ]
    assert_same_ids(encoding, tokenizer, reloaded, texts)
    assert reloaded.path == "fast"
    for ids in map(encoding.encode_ordinary, texts[::5]):
        assert (
            tokenizer.decode(ids, skip_special_tokens=False) == encoding.decode(ids) == reloaded.decode(ids)
        )


def test_rank_files_come_out_as_published(tmp_path):
    fastbpe.load(vocabularies.path("llama3")).save(tmp_path / "a.tiktoken")
    assert (tmp_path / "a.tiktoken").read_bytes() == vocabularies.path("llama3").read_bytes()
    fastbpe.load(vocabularies.path("gpt2")).save(str(tmp_path / "a.tiktoken"))
    assert fastbpe.load(tmp_path / "a.tiktoken").name == "r50k_base"


def test_random_ranks_keep_their_ids_in_tokenizer_json(tmp_path):
    rng = random.Random(0)
    for _ in range(40):
        words = {"".join(rng.choices("ab ", k=rng.randint(2, 5))).encode() for _ in range(40)}
        tokens = [*(bytes([i]) for i in range(256)), *rng.sample(sorted(words), len(words))]
        options = {
            "pat_str": rng.choice(list(vocabularies.PATTERNS.values())),
            "special_tokens": {"<a>": 400},
        }
        encoding = fastbpe.Encoding("", mergeable_ranks={t: i for i, t in enumerate(tokens)}, **options)
        texts = ["".join(rng.choices(["a", "b", " ", "<a>"], [5, 5, 3, 1], k=20)) for _ in range(20)]
        assert_same_ids(encoding, *saved_json(encoding, tmp_path), texts)


def test_generated_tokenizer_json_files_survive(load, tmp_path):
    rng = random.Random(0)
    for _ in range(60):
        encoding = load(generated_models.tokenizer_json(rng))
        assert_same_ids(encoding, *saved_json(encoding, tmp_path), generated_models.texts(rng, 10))


def test_random_merges_become_a_rank_file_only_with_the_same_ids(load, tmp_path):
    rng, outcomes = random.Random(0), []
    for _ in range(100):
        tokens, merges = [*small_vocabularies.ALPHABET], []
        for _ in range(rng.randint(1, 5)):
            merges.append(rng.choices(["a", "b", *tokens[256:]], k=2))
            tokens = list(dict.fromkeys([*tokens, "".join(merges[-1])]))
        merges.insert(rng.randrange(len(merges)), merges.pop())
        model = {
            "vocab": {t: i for i, t in enumerate(tokens)},
            "merges": merges,
            "ignore_merges": rng.random() < 0.5,
        }
        document = small_vocabularies.tokenizer_json(model, added_tokens=[])
        try:
            load(document).save(tmp_path / "a.tiktoken")
        except UnsupportedError:
            outcomes.append("refused")
            continue
        outcomes.append("saved")
        ranks = fastbpe.load_tiktoken_bpe(tmp_path / "a.tiktoken")
        saved = tiktoken.Encoding("", pat_str=r"\w+", mergeable_ranks=ranks, special_tokens={})
        original = Tokenizer.from_str(json.dumps(document))
        for text in ("".join(rng.choices("ab", k=rng.randint(1, 9))) for _ in range(60)):
            assert saved.encode(text) == original.encode(text).ids
    assert min(outcomes.count("saved"), outcomes.count("refused")) > 20


def test_sentencepiece_becomes_tokenizer_json_only_with_the_same_ids(load, tmp_path):
    rng, saved = random.Random(0), 0
    for _ in range(80):
        data = generated_models.sentencepiece(rng, ties=rng.random() < 0.3).SerializeToString()
        try:
            tokenizer, _ = saved_json(load(data), tmp_path)
        except UnsupportedError:
            continue
        saved += 1
        processor = SentencePieceProcessor(model_proto=data)
        for text in generated_models.texts(rng):
            assert tokenizer.encode(text, add_special_tokens=False).ids == processor.encode(text), text
    assert 20 < saved < 80


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("pythia", "normalizer"),
        ("smollm2", "pre-tokenizers"),
        ("mistral_sp", "characters"),
        ("roberta", "<mask>"),
    ],
)
def test_a_rank_file_is_refused_and_nothing_is_overwritten(name, cause, tmp_path):
    (tmp_path / "a.tiktoken").write_text("kept")
    with pytest.raises(UnsupportedError, match=f"without changing the ids: .*{cause}"):
        fastbpe.load(vocabularies.path(name)).save(tmp_path / "a.tiktoken")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["kept"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"special_tokens": {"<a>": 300, "<b>": 300}}, "share id 300"),
        ({"special_tokens": {"hell": 260}}, "would both be written as 'hell'"),
        (
            {"special_tokens": {"word": 300}, "mergeable_ranks": small_vocabularies.RANKS | {b"xyz": 260}},
            "plain text too",
        ),
        ({"pat_str": r"\d{1,3}+|\D"}, "regex"),
        ({"pat_str": r"a$|[\s\S]"}, "regex"),
    ],
)
def test_a_tokenizer_json_is_refused(options, cause, tmp_path):
    usual = {
        "pat_str": vocabularies.PATTERNS["gpt2"],
        "mergeable_ranks": small_vocabularies.RANKS,
        "special_tokens": {},
    }
    with pytest.raises(UnsupportedError, match=cause):
        fastbpe.Encoding("", **usual | options).save(tmp_path / "a.json")


def test_a_regex_of_ones_own_is_saved(load, tmp_path):
    encoding = load(small_vocabularies.rank_file(), pattern=r" ?\p{L}+|[0-9]{1,2}")
    assert_same_ids(encoding, *saved_json(encoding, tmp_path), small_vocabularies.texts()[::4])


def test_bad_paths(load, tmp_path):
    encoding = load(small_vocabularies.tokenizer_json())
    with pytest.raises(ValueError, match=r"end it with \.json or \.tiktoken"):
        encoding.save(tmp_path / "a.txt")
    with pytest.raises(FileNotFoundError, match=r"a\.json'$"):
        encoding.save(tmp_path / "missing" / "a.json")


@pytest.mark.parametrize(
    "processor",
    [
        processors.BertProcessing(("<|end|>", 260), ("he", 256)),
        processors.RobertaProcessing(("<|end|>", 260), ("he", 256), trim_offsets=False),
        processors.TemplateProcessing("he $A", "he $A <|end|>:1 $B:2", [("he", 256), ("<|end|>", 260)]),
        processors.TemplateProcessing("$A", "$B <|end|> $A", [("<|end|>", 260)]),
    ],
)
def test_the_template_for_two_texts_is_kept(processor, tmp_path):
    original = Tokenizer.from_str(json.dumps(small_vocabularies.tokenizer_json()))
    original.post_processor = processor
    fastbpe.load(original).save(tmp_path / "saved.json")
    saved = Tokenizer.from_file(str(tmp_path / "saved.json")).encode("a", " b")
    expected = original.encode("a", " b")
    assert (saved.ids, saved.type_ids, saved.offsets) == (expected.ids, expected.type_ids, expected.offsets)
