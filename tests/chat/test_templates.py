"""Every template that TRL ships: the ids are transformers', and the masks those of TRL's marks."""

import functools
import re

import pytest

import fastbpe
from tests.support import chat_templates as stock
from tests.support.chat_templates import encoding

# Where the masks differ from the marks, and the text that they differ by.
DIFFERENCES = {
    # The prompt ends with <think>, so a model that does not think writes </think> itself.
    "deepseekv4_1_flash": "</think>",
    "deepseekv4_1_flash_1017": "</think>",
    # Their own marks cover what the prompt has filled in.
    "lfm2_2_5_v3": "<think>",
    "qwen3_6_v2": "<think>|</think>",
    "qwen3_8_v2": "<think>|</think>",
    "muse_spark_v2": r"<\|start\|>assistant",
    # With thinking off, TRL leaves out reasoning that the data has.
    "laguna": r"<think>SAID\d\w*</think>",
    "laguna_v2": r"<think>SAID\d\w*</think>",
    "qwen3_5_nothink": r"(<think>)?SAID\d\w*</think>",
}
# The template drops a tool's result or a turn's header, so nothing shows where the turn is.
REFUSED = {
    "greeting": "deepseekv3_v5 deepseekv3_v6 deepseekv4_1_flash deepseekv4_1_flash_1017",
    "two rounds": "olmo3_think olmo3_think_v2 olmo3_think_v3 phi3 phi3_5 phi4",
    "two rounds as text": "olmo3_think olmo3_think_v2 olmo3_think_v3 phi3 phi3_5 phi4 deepseekv3",
}


def squeezed(text):
    """TRL also marks the line break after a stop token, which no model writes."""
    return "".join(text.split())


def trained(ids, mask):
    """The decoded text without white space, and whether each of its characters is trained on."""
    pieces = [squeezed(piece.decode("latin-1")) for piece in encoding().decode_tokens_bytes(ids.tolist())]
    return "".join(pieces), [flag for piece, flag in zip(pieces, mask.tolist(), strict=True) for _ in piece]


def by_marks(template, messages, options):
    """The same, from `{% generation %}` marks. transformers misplaces those within a `{% set %}` block."""
    visible = re.sub(r"\{%(-?)\s*(end)?generation\s*(-?)%\}", r"{{\1 '\\x01' \3}}", template)
    text = stock.tokenizer().apply_chat_template(messages, chat_template=visible, tokenize=False, **options)
    pieces = [squeezed(piece.encode().decode("latin-1")) for piece in text.split("\x01")]
    return "".join(pieces), [bool(number % 2) for number, piece in enumerate(pieces) for _ in piece]


def differences(text, ours, theirs):
    return "".join(c if a != b else " " for c, a, b in zip(text, ours, theirs, strict=True)).split()


@pytest.mark.filterwarnings("ignore:message .* the template")
@pytest.mark.parametrize("name", stock.stock_names())
def test_ids_and_masks(name):
    template, marked = stock.template(name), stock.marked_template(name)
    chat, compared = fastbpe.Chat(encoding(), template=template), 0
    for kind, (messages, options) in stock.conversations(name).items():
        try:
            expected = stock.tokenizer().apply_chat_template(messages, chat_template=template, **options)
        except Exception:
            with pytest.raises(ValueError, match="rejects the conversation"):
                chat.encode(messages, **options)
            continue
        if name in REFUSED.get(kind, "").split():
            with pytest.raises(ValueError, match="cannot tell what the assistant writes in message"):
                chat.encode(messages, **options)
            assert chat.encode(messages, train_on="none", **options)[0].tolist() == expected["input_ids"]
            continue
        ids, mask = chat.encode(messages, **options)
        assert ids.tolist() == expected["input_ids"], kind
        whole, said = encoding().decode(ids), encoding().decode(ids[mask])
        assert said.count("SAID") == whole.count("SAID"), kind
        assert "HEARD" not in said and "TOOLDOC" not in said, kind
        if marked is None:
            continue
        try:
            text, theirs = by_marks(marked, messages, options)
        except Exception:
            continue
        our_text, ours = trained(ids, mask)
        if our_text != text:  # the training template keeps what this one trims: compare on that one
            our_text, ours = trained(*training_chat(name).encode(messages, **options))
        assert our_text == text, kind
        found = differences(text, ours, theirs)
        assert [part for part in found if not re.fullmatch(f"({DIFFERENCES.get(name)})+", part)] == [], kind
        compared += 1
    assert compared >= 7 or name in ("gemma4_v2", "gemma4_v6")


@functools.lru_cache(1)
def training_chat(name):
    return fastbpe.Chat(encoding(), template=stock.marked_template(name))


def test_there_are_108():
    assert len(stock.stock_names()) == 108
