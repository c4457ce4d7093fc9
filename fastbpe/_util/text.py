"""Checks and repairs of one text, as str or as UTF-8."""

CONTINUATIONS = bytes(range(0x80, 0xC0))  # in UTF-8, the bytes of a character after its first


def as_str(text: object, document: int | str) -> str:
    """A document as str. `document` is its number or description, for the error message."""
    if isinstance(text, str):
        return text
    name = document if isinstance(document, str) else f"document {document}"
    if not isinstance(text, (bytes, bytearray, memoryview)):
        raise TypeError(f"{name}: expected str or UTF-8 bytes, not {type(text).__name__}")
    try:
        return str(text, "utf-8")
    except UnicodeDecodeError as error:
        raise ValueError(f"{name} is not valid UTF-8 at byte offset {error.start}") from None


def repaired(text: str) -> str:
    """Joins surrogate pairs, and puts U+FFFD for lone ones."""
    if text.isascii():
        return text
    try:
        text.encode("utf-32")
    except UnicodeEncodeError:
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text


def inside_character(data: bytes, offset: int) -> bool:
    """Whether a cut at this offset would split a UTF-8 character."""
    return offset < len(data) and data[offset] in CONTINUATIONS
