from collections.abc import Iterable

def runs_of(segments: Iterable[tuple[str, bool]]) -> list[str]:
    """The text in runs that are trusted and untrusted by turns, starting with a trusted one."""
