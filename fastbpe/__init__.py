"""Exact, fast BPE token ids, from text files to training batches."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

# Each public name and its module, which is imported on first use.
_EXPORTS = {
    "ArrowEncoder": "_tokenizing.arrow_encoder",
    "Chat": "_chat.chat",
    "Corpus": "_corpus.corpus",
    "Encoding": "_encoding",
    "Mix": "_packing.mix",
    "Packer": "_packing.packer",
    "KeepsIds": "_prompts.kept",
    "KeptPrompt": "_prompts.packed",
    "PackedIds": "_prompts.packed",
    "PromptEncoder": "_prompts.encoder",
    "Rows": "_packing.rows",
    "Trainer": "_training",
    "Trajectory": "_chat.trajectory",
    "UnsupportedError": "_util.errors",
    "VocabularyError": "_util.errors",
    "encoding_for_model": "_loading.registry",
    "encoding_name_for_model": "_loading.models",
    "filter_by_length": "_prompts.kept",
    "get_encoding": "_loading.registry",
    "kernel": "_core.kernel",
    "list_encoding_names": "_loading.registry",
    "load": "_loading.load",
    "load_tiktoken_bpe": "_loading.registry",
    "patch_status": "_dropin.patching",
    "patch_tiktoken": "_dropin.tiktoken_modules",
    "patch_tokenizer": "_dropin.patching",
    "patch_transformers": "_dropin.patching",
    "train": "_training",
    "tokenize": "_tokenizing.tokenize",
}
__all__: list[str] = []
__all__.extend(_EXPORTS)

if TYPE_CHECKING:
    from fastbpe._chat.chat import Chat as Chat
    from fastbpe._chat.trajectory import Trajectory as Trajectory
    from fastbpe._core.kernel import kernel as kernel
    from fastbpe._corpus.corpus import Corpus as Corpus
    from fastbpe._dropin.patching import patch_status as patch_status
    from fastbpe._dropin.patching import patch_tokenizer as patch_tokenizer
    from fastbpe._dropin.patching import patch_transformers as patch_transformers
    from fastbpe._dropin.tiktoken_modules import patch_tiktoken as patch_tiktoken
    from fastbpe._encoding import Encoding as Encoding
    from fastbpe._loading.load import load as load
    from fastbpe._loading.models import encoding_name_for_model as encoding_name_for_model
    from fastbpe._loading.registry import encoding_for_model as encoding_for_model
    from fastbpe._loading.registry import get_encoding as get_encoding
    from fastbpe._loading.registry import list_encoding_names as list_encoding_names
    from fastbpe._loading.registry import load_tiktoken_bpe as load_tiktoken_bpe
    from fastbpe._packing.mix import Mix as Mix
    from fastbpe._packing.packer import Packer as Packer
    from fastbpe._packing.rows import Rows as Rows
    from fastbpe._prompts.encoder import PromptEncoder as PromptEncoder
    from fastbpe._prompts.kept import KeepsIds as KeepsIds
    from fastbpe._prompts.kept import filter_by_length as filter_by_length
    from fastbpe._prompts.packed import KeptPrompt as KeptPrompt
    from fastbpe._prompts.packed import PackedIds as PackedIds
    from fastbpe._tokenizing.arrow_encoder import ArrowEncoder as ArrowEncoder
    from fastbpe._tokenizing.tokenize import tokenize as tokenize
    from fastbpe._training import Trainer as Trainer
    from fastbpe._training import train as train
    from fastbpe._util.errors import UnsupportedError as UnsupportedError
    from fastbpe._util.errors import VocabularyError as VocabularyError
else:

    def __getattr__(name: str) -> object:
        if name not in _EXPORTS:
            raise AttributeError(f"module 'fastbpe' has no attribute {name!r}")
        import_module("fastbpe._core")  # first, since it explains the failure if nothing is compiled
        value = globals()[name] = getattr(import_module(f"fastbpe.{_EXPORTS[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*__all__, *(name for name in globals() if name.startswith("__"))})
