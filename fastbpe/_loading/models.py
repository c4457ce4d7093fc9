"""Which encoding each of OpenAI's models uses."""

from __future__ import annotations

_SIZES = ("ada", "babbage", "curie", "davinci")
_GPT3 = ("{}", "text-{}-001", "text-similarity-{}-001", "text-search-{}-doc-001")
_MODELS = {
    "o200k_base": "o1 o3 o4-mini gpt-5 gpt-4.1 gpt-4o",
    "cl100k_base": "gpt-4 gpt-3.5 gpt-3.5-turbo gpt-35-turbo davinci-002 babbage-002 "
    "text-embedding-ada-002 text-embedding-3-small text-embedding-3-large",
    "p50k_base": "text-davinci-002 text-davinci-003 code-davinci-001 code-davinci-002 "
    "code-cushman-001 code-cushman-002 davinci-codex cushman-codex",
    "p50k_edit": "text-davinci-edit-001 code-davinci-edit-001",
    "r50k_base": " ".join(form.format(size) for form in _GPT3 for size in _SIZES)
    + " code-search-ada-code-001 code-search-babbage-code-001",
    "gpt2": "gpt2 gpt-2",
}
_PREFIXES = {
    "o200k_harmony": "gpt-oss-",
    "o200k_base": "o1- o3- o4-mini- gpt-5 gpt-4.5- gpt-4.1- gpt-4o- chatgpt-4o- ft:gpt-4o",
    "cl100k_base": "gpt-4- gpt-3.5-turbo- gpt-35-turbo- "
    "ft:gpt-4 ft:gpt-3.5-turbo ft:davinci-002 ft:babbage-002",
}
BY_MODEL = {model: encoding for encoding, models in _MODELS.items() for model in models.split()}
BY_PREFIX = {prefix: encoding for encoding, prefixes in _PREFIXES.items() for prefix in prefixes.split()}


def encoding_name_for_model(model_name: str) -> str:
    """The name of the encoding that an OpenAI model uses.

    Args:
        model_name: The model's name in OpenAI's API. An unknown one is a KeyError.

    Example:
        >>> fastbpe.encoding_name_for_model("gpt-4o")
        'o200k_base'
    """
    if model_name in BY_MODEL:
        return BY_MODEL[model_name]
    if prefixes := [prefix for prefix in BY_PREFIX if model_name.startswith(prefix)]:
        return BY_PREFIX[max(prefixes, key=len)]
    raise KeyError(f"Could not automatically map {model_name} to a tokeniser: name one with get_encoding")
