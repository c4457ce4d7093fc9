"""Runs the user's `where` and `transform`. Their errors name the record, and are never skipped."""

from __future__ import annotations

import hashlib
import sys
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from fastbpe._documents.block import POSITION, Block
from fastbpe._documents.fields import content_of
from fastbpe._documents.options import Options
from fastbpe._util.lazy import require

if TYPE_CHECKING:
    from numpy.typing import NDArray

Namer = Callable[[int], str]  # from a record's index to its file and place; it may be slow


def check_callables(where: Any, transform: Any) -> None:
    if transform is not None and not callable(transform):
        raise TypeError(f"transform must be a callable of (text, rng), not {type(transform).__name__}")
    if transform is not None:
        require("numpy.random", None, "transform")
    if where is None or callable(where):
        return
    if not isinstance(where, getattr(sys.modules.get("pyarrow.compute"), "Expression", ())):
        raise TypeError(f"where must be a callable or a pyarrow expression, not {type(where).__name__}")
    require("pyarrow.acero", "data", "a pyarrow expression")
    sys.modules["pyarrow"].array([])  # imports pandas, if it is there, so that no reader thread does


def kept(where: Any, records: Sequence[Mapping[str, Any]], name: Namer) -> list[bool]:
    """Whether `where` keeps each record."""
    if not records:
        return []
    if not callable(where):
        return list(matches(where, _table(where, records), name))
    flags: list[bool] = []
    try:
        for record in records:
            flags.append(bool(where(record)))
    except Exception as error:
        raise ValueError(f"{name(len(flags))}: where raised {error!r}") from error
    return flags


def named_by(expression: Any, names: Sequence[str]) -> list[str]:
    """The columns that an expression may use. pyarrow does not list them, but its text has their names."""
    text = str(expression)
    return [name for name in names if name in text]


def _table(expression: Any, records: Sequence[Mapping[str, Any]]) -> Any:
    pa = sys.modules["pyarrow"]
    columns = {"": pa.nulls(len(records))}  # a table without columns would have no rows
    for key in named_by(expression, list(dict.fromkeys(key for record in records for key in record))):
        try:
            columns[key] = pa.array([record.get(key) for record in records])
        except (pa.ArrowException, OverflowError, UnicodeError):
            continue  # its values differ in type; if the expression does use it, `matches` says so
    return pa.table(columns)


def matches(expression: Any, table: Any, name: Namer) -> NDArray[np.bool_]:
    """Whether the expression is true for each row. Null counts as false, as in SQL."""
    pa, acero = sys.modules["pyarrow"], require("pyarrow.acero", "data", "a pyarrow expression")
    plan = [
        acero.Declaration("table_source", acero.TableSourceNodeOptions(table)),
        acero.Declaration("project", acero.ProjectNodeOptions([expression])),
    ]
    try:
        column = acero.Declaration.from_sequence(plan).to_table(use_threads=False).column(0)
    except pa.ArrowException as error:
        cause = str(error).partition("\n")[0].partition(" in ")[0]
        advice = "each field that it names must be there, with one type; else use a callable"
        raise ValueError(f"{name(0)}: where cannot be applied from here on ({cause}): {advice}") from error
    if column.type not in (pa.bool_(), pa.null()):
        raise ValueError(f"{name(0)}: where gives {column.type}, not true or false")
    return np.asarray(column.cast(pa.bool_()).fill_null(False))


def transformed(block: Block, options: Options, name: Namer) -> Block:
    """The block with each document rewritten. It must have its origins."""
    if options.transform is None or not len(block):
        return block
    assert block.origins is not None
    contents = []
    for index, (document, position) in enumerate(
        zip(block.documents(), block.origins[:, POSITION].tolist(), strict=True)
    ):
        # The position tells equal documents apart, and the content tells files apart, whatever their names.
        checksum = zlib.crc32(document if block.holds_ids else block.content(index))
        key = hashlib.sha256(b"%d %d %d %d" % (options.seed, options.epoch, position, checksum)).digest()
        try:
            result = options.transform(document, np.random.default_rng(np.frombuffer(key, "<u4", 4)))
        except Exception as error:
            raise ValueError(f"{name(index)}: transform raised {error!r}") from error
        try:
            contents.append(content_of(result, block.holds_ids))
        except ValueError as error:
            raise ValueError(f"{name(index)}: what transform returned {error}") from None
    rewritten = Block.of(contents, holds_ids=block.holds_ids)
    return replace(block, data=rewritten.data, offsets=rewritten.offsets)
