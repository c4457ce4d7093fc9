"""The exceptions of our own. Each is a ValueError, as the same mistake is in tiktoken."""


class VocabularyError(ValueError):
    """A vocabulary is damaged or inconsistent."""

    __module__ = "fastbpe"  # the name that tracebacks show


class UnsupportedError(VocabularyError):
    """A vocabulary is sound, but uses something whose ids fastbpe cannot reproduce exactly."""

    __module__ = "fastbpe"


# Ends each refusal of stored ids whose vocabulary has another fingerprint.
SAME_SOURCE = "load the vocabulary from the same file or name as before, not from a copy in another format"
