"""How llama.cpp splits text for each name in `tokenizer.ggml.pre`. The model's own way may differ."""

from __future__ import annotations

from typing import NamedTuple

from fastbpe._vocabulary import patterns
from fastbpe._vocabulary.patterns import GPT2, LLAMA3, QWEN2


class Splitting(NamedTuple):
    regexes: tuple[str, ...]  # applied in turn; each isolates its matches
    whole_words: bool = False
    adds_bos: bool = False  # unless the file says


def _ascii_case(pattern: str) -> str:
    """To llama.cpp, a letter beyond ASCII has both cases."""
    either = r"[\p{L}\p{M}&&[^%s]]"
    pattern = pattern.replace(r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", either % "a-z")
    return pattern.replace(r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]", either % "A-Z")


_THREE_DIGITS = "[0-9][0-9][0-9]"
_CLAUSES = r" ?[^(\s|.,!?…。，、।۔،)]+"
_HAN = (
    "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0002a6df\U0002a700-\U0002ebef\U0002f800-\U0002fa1f"
)
_KIMI = f"[{_HAN}]+|" + LLAMA3.partition(")|")[2].replace(
    r"\p{L}+", rf"[\p{{L}}&&[^{_HAN}]]+(?:'[sStTmMdD]|'[rRvV][eE]|'[lL][lL])?"
)
_BY_NAMES = {
    "gpt-2 phi-2 mpt olmo jais trillion granite-docling exaone4 gigachat a.x-4.0 mellum modern-bert "
    "roberta-bpe jina-es jina-de jina-v1-en jina-v2-es jina-v2-de jina-v2-code": Splitting((GPT2,)),
    "starcoder refact command-r smollm codeshell exaone minerva-7b mellum2": Splitting((r"\p{N}", GPT2)),
    "llama-bpe llama3 llama-v3 falcon3 falcon-h1 midm-2.0 lfm2 jina-v5-nano": Splitting(
        (LLAMA3,), True, True
    ),
    "dbrx smaug-bpe chatglm-bpe": Splitting((LLAMA3,)),
    "glm4 glm5": Splitting((LLAMA3,), True),
    "qwen2 deepseek-r1-qwen stablelm2 hunyuan solar-open megrez kormo grok-2 bailingmoe bailingmoe2 "
    "llada-moe": Splitting((QWEN2,)),
    "qwen35": Splitting((patterns.QWEN35,)),
    "seed-coder": Splitting((QWEN2.replace(r"\p{N}]+[\r\n]*", r"\p{N}\r\n]+"),)),
    "deepseek-v3 hunyuan-dense joyai-llm": Splitting(patterns.DEEPSEEK),
    "deepseek-coder": Splitting(
        (r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", "[\u0800-\u9fa5\uac00-\ud7ff&&\\S]+", r"\p{N}")
    ),
    "gpt-4o llama4 kanana2 minimax-m2": Splitting((_ascii_case(patterns.O200K),)),
    "tekken pixtral": Splitting((_ascii_case(patterns.TEKKEN),), True, True),
    "kimi-k2": Splitting((_KIMI,)),
    "falcon": Splitting((r"[\p{P}$+<=>^~|`]+", GPT2, _THREE_DIGITS)),
    "default": Splitting((r"[\p{P}$+<=>^~|]+", GPT2, r"\p{N}+", _THREE_DIGITS)),
    "bloom poro-chat gpt3-finnish": Splitting((_CLAUSES,)),
    "viking": Splitting((_CLAUSES, r"\p{N}")),
}
SPLITTINGS = {name: splitting for names, splitting in _BY_NAMES.items() for name in names.split()}
