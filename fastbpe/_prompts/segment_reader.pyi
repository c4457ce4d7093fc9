from collections.abc import Callable, Iterable

def runs_of(segments: Iterable[tuple[str, bool]]) -> list[str]:
    """The text in runs that are trusted and untrusted by turns, starting with a trusted one."""

def join_respelled(runs: list[str], respell: Callable[[str], str], known: dict[str, str]) -> str:
    """The text of the runs, with `respell` applied to the trusted ones. `known` caches short ones."""
