"""fastbpe's exceptions. Each is a ValueError, which is what tiktoken raises for the same mistake."""


class VocabularyError(ValueError):
    """A vocabulary is damaged or inconsistent."""

    __module__ = "fastbpe"  # the name that tracebacks show


class UnsupportedError(VocabularyError):
    """A vocabulary is sound, but uses something whose ids fastbpe cannot reproduce exactly."""

    __module__ = "fastbpe"


# The advice in every error about stored ids whose vocabulary has another fingerprint.
SAME_SOURCE = "load the vocabulary from the same file or name as before, not from a copy in another format"
