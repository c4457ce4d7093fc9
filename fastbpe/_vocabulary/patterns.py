"""The split patterns that have a scanner, in every spelling known to mean the same."""

from __future__ import annotations

from collections.abc import Sequence

_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_SYMBOLS = r" ?[^\s\p{L}\p{N}]+"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"

GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
R50K = r"'(?:[sdmt]|ll|ve|re)| ?\p{L}++| ?\p{N}++| ?[^\s\p{L}\p{N}]++|\s++$|\s+(?!\S)|\s"
CL100K = (
    r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}++|\p{N}{1,3}+"
    r"| ?[^\s\p{L}\p{N}]++[\r\n]*+|\s++$|\s*[\r\n]|\s+(?!\S)|\s"
)
CL100K_PORTABLE = CL100K.replace("{1,3}+", "{1,3}").replace("$", r"\z")  # the same in every dialect
LLAMA3 = rf"{_CONTRACTION}|{_LEAD}\p{{L}}+|\p{{N}}{{1,3}}|{_SYMBOLS}[\r\n]*|{_SPACES}"
QWEN2 = LLAMA3.replace("{1,3}", "")
QWEN35 = rf"{_CONTRACTION}|{_LEAD}[\p{{L}}\p{{M}}]+|\p{{N}}| ?[^\s\p{{L}}\p{{M}}\p{{N}}]+[\r\n]*|{_SPACES}"
O200K = (
    rf"{_LEAD}{_UPPER}*{_LOWER}+{_CONTRACTION}?|{_LEAD}{_UPPER}+{_LOWER}*{_CONTRACTION}?"
    rf"|\p{{N}}{{1,3}}|{_SYMBOLS}[\r\n/]*|{_SPACES}"
)
TEKKEN = O200K.replace(f"{_CONTRACTION}?", "").replace("{1,3}", "")
KIMI = r"[\p{Han}]+|" + O200K.replace(r"\p{M}]", r"\p{M}&&[^\p{Han}]]").replace(r"\n/]", r"\n]")
DEEPSEEK = (
    r"\p{N}{1,3}",
    "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+"""
    rf"| ?[\p{{P}}\p{{S}}]+[\r\n]*|{_SPACES}",
)

# SuperBPE's second stage. The text between its matches is kept, so tiktoken needs a pattern that matches it.
SUPERBPE = r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]{2,}[\r\n/]*| +(?!\S)"
SUPERBPE_WHOLE = rf"{SUPERBPE}|(?:(?!\p{{N}}| ?[^\s\p{{L}}\p{{N}}]{{2}}| (?!\S))[\s\S])+"

NAMED = {
    "gpt2": R50K,
    "cl100k": CL100K,
    "llama3": LLAMA3,
    "qwen2": QWEN2,
    "qwen35": QWEN35,
    "o200k": O200K,
    "tekken": TEKKEN,
    "kimi": KIMI,
    "superbpe": SUPERBPE_WHOLE,
}

_POSSESSIVE_LLAMA3 = (
    r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]++[\r\n]*"
    r"|\s*[\r\n]|\s+(?!\S)|\s+"
)
_IN_ANY_DIALECT = {
    GPT2: "gpt2",
    r"'(?:[sdmt]|ll|ve|re)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+": "gpt2",
    CL100K_PORTABLE: "cl100k",
    LLAMA3: "llama3",
    _POSSESSIVE_LLAMA3: "llama3",
    QWEN2: "qwen2",
    QWEN2.replace(r"|\p{N}|", r"|\p{N}{1}|"): "qwen2",
    _POSSESSIVE_LLAMA3.replace("{1,3}", ""): "qwen2",  # Ling's
    QWEN35: "qwen35",
    O200K: "o200k",
    TEKKEN: "tekken",
    KIMI: "kimi",
    SUPERBPE_WHOLE: "superbpe",
}
# In a tokenizer.json, `$` also matches before a newline and `{1,3}+` repeats a repeat.
_IN_TIKTOKEN = {R50K: "gpt2", CL100K: "cl100k"}


def _escaped(regex: str) -> str:
    """Files write a line break in a character class either as itself or as an escape."""
    return regex.replace("[^\r\n", r"[^\r\n").replace("[\r\n", r"[\r\n")


def scanner_for(regex: str, dialect: str, isolated: bool = False) -> str | None:
    """The scanner that splits as `regex` does in the "tiktoken" or "tokenizers" dialect, if any.

    With `isolated`, what lies between the matches is kept.
    """
    regex = _escaped(regex)
    if isolated and regex == SUPERBPE:
        return "superbpe"
    return _IN_ANY_DIALECT.get(regex) or (_IN_TIKTOKEN.get(regex) if dialect == "tiktoken" else None)


def scanner_for_steps(regexes: Sequence[str]) -> str | None:
    """The scanner that equals a tokenizer.json's sequence of isolating Splits, if any."""
    if len(regexes) == 1:
        return scanner_for(regexes[0], "tokenizers", isolated=True)
    return "deepseek" if tuple(map(_escaped, regexes)) == DEEPSEEK else None
