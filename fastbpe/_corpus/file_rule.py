"""Which files of a folder or glob count as data. It goes by their names, so it is the same on every store.

docs/storage.md states the rule. A name here is a path below the folder, or below the fixed start of the glob.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence

from fastbpe._documents.files import COMPRESSED_SUFFIXES, suffix_of
from fastbpe._documents.formats import SUFFIXES
from fastbpe._shards.shard_formats import SHARD_FORMATS

_SHARDS = "token shards"
_FORMAT_OF = {suffix: format for format, suffixes in SUFFIXES.items() for suffix in suffixes}
_FORMAT_OF |= {format.suffix: _SHARDS for format in SHARD_FORMATS.values()}


def _named(pattern: str) -> re.Pattern[str]:
    """Finds the paths whose last part is the pattern."""
    return re.compile(rf"(?:^|/)(?:{pattern})$", re.IGNORECASE)


# What Spark, Hadoop, `datasets` and archivers leave beside the data. It is passed over without a warning.
WORK_FOLDER = re.compile(r"(?:^|/)(?:_temporary|_spark_metadata|__MACOSX|__pycache__)/")
_BOOKKEEPING = _named(
    r"_success|_(?:common_)?metadata|_(?:started|committed)_\w+|[^/]*_\$folder\$|thumbs\.db|desktop\.ini"
    r"|(?:dataset_(?:infos?|dict)|state)\.json"
)
_README = _named(r"(?:readme|licen[cs]e)(?:\.(?:md|rst|txt))?")
_NOTES = _named(
    r"(?:(?:readme|licen[cs]e)(?:[-_.][\w.-]*)?|change_?log|citation|contributing|copying|notice|datasheet"
    r"|code_of_conduct|data(?:set)?[-_]?card)(?:\.(?:md|rst|txt))|(?:change_?log|copying|notice|makefile)"
)
_LISTS = _named(
    r"(?:[^/]*[-_.])?(?:(?:md5|sha\d*|check)sums?|md5|sha\d+)(?:\.(?:txt|json|csv|tsv))?"
    r"|(?:config|croissant|index|info|manifest|meta|metadata|schema|stats)\.json|requirements\.txt"
)
# Files that hold no text as they are, whatever `format` says.
_BINARY = re.compile(
    r"\.(?:zip|tar|tgz|7z|rar|png|jpe?g|gif|pdf|pyc|so|npy|pkl|crc|tmp|part|lock|incomplete)"
)
_TRAINING = re.compile(r"(?:^|[/._-])train(?:ing)?(?![a-z])")
_HELD_OUT = re.compile(r"(?:^|[/._-])(?:test|val|valid|validation|dev|eval)(?![a-z])")


def is_clutter(name: str) -> bool:
    """Whether nobody would miss this file."""
    return bool(WORK_FOLDER.search(name) or _BOOKKEEPING.search(name) or _README.search(name))


def counted(names: Iterable[str], format: str | None, asked: Collection[str] = ()) -> list[str]:
    """The names that count. `asked` are those that a glob such as `*.py` matched by their suffix."""
    suffixes = {
        name: suffix_of(name)
        for name in names
        if not (WORK_FOLDER.search(name) or _BOOKKEEPING.search(name) or _LISTS.search(name))
        and (name in asked or not _is_note(name))
        and not (name.lower().endswith(SUFFIXES["parquet"]) and "/_" in f"/{name}")  # as in pyarrow
    }
    own = SUFFIXES.get(format or "") or ((SHARD_FORMATS[format].suffix,) if format else _FORMAT_OF)
    has_own = any(suffix in own for suffix in suffixes.values())

    def counts(name: str, suffix: str) -> bool:
        if suffix in own or name in asked:
            return True
        if format not in SUFFIXES or _FORMAT_OF.get(suffix, "text") != "text" or _BINARY.fullmatch(suffix):
            return False
        # Parts such as `wiki_00` and `dump.1` have no suffix to go by.
        numbered = suffix[1:].isdigit() or (not suffix and re.search(r"\d[^/]*$", name) is not None)
        return format == "text" or numbered or not has_own

    return [name for name, suffix in suffixes.items() if counts(name, suffix)]


def doubts(taken: Sequence[str], left: Sequence[str], format: str | None) -> Iterator[str]:
    """What the user should be told of a choice, in sentences."""
    if any("_delta_log/" in name for name in (*left, *taken)):
        yield "It is a Delta table, whose folder also keeps the rows that were deleted or rewritten."
    if left:
        yield f"It leaves out {some(left)}."
    formats = {name: _FORMAT_OF.get(suffix_of(name)) for name in taken}
    texts = [name for name in taken if formats[name] == "text"]
    among_records = format is None and len(texts) < len(taken)
    if notes := texts if among_records else list(filter(_is_note, texts)):
        yield f"It takes {some(notes)} for documents, which may be notes."
    stems = [_stem(name) for name in taken if formats[name]]
    if copies := [stem for stem, count in Counter(stems).items() if count > 1]:
        yield f"It reads {some(copies)} in several forms, which may hold the same documents."
    held_out = [name for name in taken if _HELD_OUT.search(name) and not _TRAINING.search(name)]
    if held_out and any(map(_TRAINING.search, taken)):
        yield f"It pools the training split with {some(held_out)}."


def some(names: Sequence[str]) -> str:
    """A few names for a message, with one of each suffix first."""
    firsts = {suffix_of(name): name for name in reversed(names)}
    listed = sorted(list(dict.fromkeys([*firsts.values(), *names[:8]]))[:8])
    return ", ".join(map(repr, listed)) + (f" and {len(names) - 8:,} more" if len(names) > 8 else "")


def _is_note(name: str) -> bool:
    return bool(_README.search(name) or _NOTES.search(name))


def _stem(name: str) -> str:
    return name.rsplit(".", 2 if name.lower().endswith(COMPRESSED_SUFFIXES) else 1)[0]
