def parse_fields(data: bytes) -> list[tuple[int, int | bytes]]:
    """A message's fields, each with its number: a varint as its value, anything else as its bytes."""

def parse_piece(data: bytes) -> tuple[str, float, int]:
    """The text, score and type in a SentencePiece message."""
