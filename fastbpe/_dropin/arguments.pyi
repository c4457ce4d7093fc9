def is_text(text: object) -> bool:
    """Whether it is a str with no surrogate."""

def are_texts(texts: object) -> bool:
    """Whether it is a list or tuple of one or more such."""

def are_ids(ids: object) -> bool:
    """Whether it is a list or tuple that holds only ints."""

def are_rows_of_ids(rows: object) -> bool:
    """Whether it is a list or tuple of one or more such."""
