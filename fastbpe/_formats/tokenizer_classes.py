"""transformers' BPE tokenizer classes: which one a folder gets, and what that one assumes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal, NamedTuple

from fastbpe._vocabulary import patterns
from fastbpe._vocabulary.steps import ByteLevel, Normalize, Normalizer, PreTokenizer, Replace, Split
from fastbpe._vocabulary.steps.normalizers import Lowercase

GENERIC = "TokenizersBackend"  # runs a tokenizer.json as it is, and assumes nothing


class TokenizerClass(NamedTuple):
    tokens: Mapping[str, str]  # by role, where the folder names none
    model_types: str = ""  # those of config.json that imply it
    # Its steps around a byte-level model, which a vocab.json lacks. None: they are not known here.
    pre_tokenizer: tuple[PreTokenizer, ...] | None = None
    normalizer: tuple[Normalizer, ...] = ()
    ends: tuple[str, str] | None = None  # the roles of the tokens that it always puts around a text
    prefix_option: Literal["bytes", "mark"] | None = None  # the kind of space that add_prefix_space adds
    padding_side: str = "right"
    word_suffix: str = ""
    resets_flags: bool = False  # its special tokens lose lstrip, rstrip and normalized
    own_methods: bool = False  # it decodes in its own way, or its processor needs more than the generic class


def _roles(**texts: str) -> dict[str, str]:
    return {f"{role}_token": text for role, text in texts.items()}


def _qwen(pattern: str, model_types: str) -> TokenizerClass:
    steps = Split(pattern), ByteLevel(use_regex=False)
    tokens = _roles(eos=_END, unk=_END, pad=_END)
    return TokenizerClass(
        tokens, model_types, steps, (Normalize("NFC"),), prefix_option="bytes", resets_flags=True
    )


_END = "<|endoftext|>"
_CLIP = r"<\|startoftext\|>|<\|endoftext\|>|'s|'t|'re|'ve|'m|'ll|'d|[\p{L}]+|[\p{N}]|[^\s\p{L}\p{N}]+"
_GPT2 = TokenizerClass(_roles(bos=_END, eos=_END, unk=_END), "", (ByteLevel(),), prefix_option="bytes")
_ROBERTA = _GPT2._replace(
    tokens=_roles(bos="<s>", eos="</s>", unk="<unk>", sep="</s>", pad="<pad>", cls="<s>", mask="<mask>"),
    ends=("cls_token", "sep_token"),
)

# By name, without "Tokenizer" and "Fast". As of transformers 5.27.
CLASSES = {
    "GPT2": _GPT2._replace(
        model_types="blip-2 codegen dbrx emu3 gpt2 gpt_neo gptj hyperclovax_vision_v2 instructblip "
        "instructblipvideo jais2 opt phi starcoder2"
    ),
    "CodeGen": _GPT2,
    "GPTNeoX": _GPT2._replace(
        tokens=_roles(bos=_END, eos=_END, unk=_END, pad="<|padding|>"),
        model_types="falcon_mamba gpt_neox mamba mamba2 mpt olmo olmoe rwkv xlstm",
        normalizer=(Normalize("NFC"),),
    ),
    "Roberta": _ROBERTA._replace(
        model_types="bart bridgetower clap data2vec-text ibert lilt longformer mega mra roberta "
        "roberta-prelayernorm"
    ),
    "Bart": _ROBERTA._replace(model_types="florence2"),
    "LED": _ROBERTA._replace(model_types="led"),
    "Longformer": _ROBERTA,
    "Mvp": _ROBERTA._replace(model_types="mvp"),
    "Qwen2": _qwen(
        patterns.QWEN2,
        "colqwen2 internvl ovis2 qwen2 qwen2_5_omni qwen2_5_vl qwen2_audio qwen2_moe qwen2_vl qwen3 "
        "qwen3_asr qwen3_moe qwen3_next qwen3_omni_moe qwen3_vl qwen3_vl_moe",
    ),
    "Qwen3_5": _qwen(
        patterns.QWEN35,
        "qwen3_5 qwen3_5_moe qwen3_5_moe_text qwen3_5_text qwen4 qwen4_exp qwen4_moe qwen4_moe_text "
        "qwen4_text",
    ),
    "Llama": TokenizerClass(
        _roles(bos="<s>", eos="</s>", unk="<unk>"),
        "idefics idefics2",
        prefix_option="mark",
        padding_side="left",
    ),
    "Gemma": TokenizerClass(
        _roles(bos="<bos>", eos="<eos>", unk="<unk>", pad="<pad>", mask="<mask>"),
        "gemma gemma2 gemma3 gemma3_text gemma3n gemma3n_text recurrent_gemma shieldgemma2 t5gemma",
        padding_side="left",
    ),
    "Cohere": TokenizerClass(
        _roles(bos="<BOS_TOKEN>", eos="<|END_OF_TURN_TOKEN|>", unk="<UNK>", sep="<SEP>", pad="<PAD>")
        | _roles(cls="<CLS>", mask="<MASK_TOKEN>"),
        "aya_vision cohere cohere2",
        padding_side="left",
    ),
    "CLIP": TokenizerClass(
        _roles(bos="<|startoftext|>", eos=_END, unk=_END, pad=_END),
        "aimv2 clip clipseg groupvit omdet-turbo oneformer owlv2 owlvit sam3 sam3_video xclip",
        (Split(_CLIP, "Removed", invert=True), ByteLevel()),
        (Normalize("NFC"), Replace(r"\s+", " ", regex=True), Lowercase()),
        ends=("bos_token", "eos_token"),
        word_suffix="</w>",
        own_methods=True,
    ),
    "OpenAIGPT": TokenizerClass(_roles(unk="<unk>"), "openai-gpt"),
    "Whisper": TokenizerClass(_GPT2.tokens, "whisper", prefix_option="bytes", own_methods=True),
    GENERIC: TokenizerClass(
        {},
        "arctic aria chatlm ernie4_5 ernie4_5_moe flex_olmo fuyu glm glm4 glm4_moe glm4_moe_lite glm4v "
        "glm4v_moe got_ocr2 gpt_bigcode granite granitemoe granitemoehybrid granitemoeshared h2ovl_chat "
        "hyperclovax internlm2 internlm3 jamba kimi_k25 kimi_linear llava llava_next minicpm3 minicpmv "
        "minimax_m2 ministral ministral3 mistral mistral3 mixtral modernbert modernbert-decoder molmo molmo2 "
        "nemotron olmo2 olmo3 openvla persimmon phi3 phi3_v phimoe pixtral smolvlm stablelm vipllava voxtral",
    ),
}
_IMPLIED = {model_type: name for name, kind in CLASSES.items() for model_type in kind.model_types.split()}
# For these, transformers overrules the class that the folder names.
_OVERRULING = ("hyperclovax_vision_v2", "qwen2", "qwen3_5", "qwen3_5_moe", "qwen3_5_moe_text", "qwen4_exp")


def class_name(declared: str, model_type: str) -> str:
    """AutoTokenizer's class for a `tokenizer_class` and a `model_type`. Empty stands for none."""
    name = declared.removesuffix("Fast").removesuffix("Tokenizer")
    implied = _IMPLIED.get(model_type, "")
    if not name or implied == GENERIC or model_type in _OVERRULING:
        return implied
    return GENERIC if name == "PreTrained" else name
