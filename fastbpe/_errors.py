"""The exceptions of our own. Each is a ValueError, as the same mistake is in tiktoken."""


class VocabularyError(ValueError):
    """A vocabulary is damaged or inconsistent."""


class UnsupportedError(VocabularyError):
    """A vocabulary is sound, but uses something whose ids fastbpe cannot reproduce exactly."""
