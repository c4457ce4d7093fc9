from collections.abc import Iterable

def read_files(files: Iterable[tuple[bytes, int, int]]) -> list[bytes | None]:
    """Takes each file's path, size and mtime in nanoseconds. None stands for one that differs, or failed."""
