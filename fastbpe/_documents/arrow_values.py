"""Takes documents, masks and ids out of Arrow arrays, and finds the nested fields of a schema."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from fastbpe._documents.block import Block, offsets_of
from fastbpe._documents.fields import NOT_IDS, as_id
from fastbpe._documents.options import Options
from fastbpe._documents.records import find_invalid
from fastbpe._util.arrow import arrow_buffers, without_dictionary

if TYPE_CHECKING:
    from numpy.typing import NDArray

NOT_UTF8 = "is not valid UTF-8"


def text_block(column: Any) -> Block | None:
    """A view of an Arrow array of strings, not checked for nulls or UTF-8; None for any other type."""
    if (buffers := arrow_buffers(column)) is None:
        return None
    data, ends = buffers
    return Block(np.frombuffer(data, np.uint8)[ends[0] : ends[-1]], ends - ends[0])


def documents_of(batch: Any, chosen: Any, options: Options) -> tuple[Block, dict[int, str]]:
    """The chosen rows, or all; and what is wrong with each of them that is bad."""
    problems: dict[int, str] = {}

    def note(field: str, indexes: Any, problem: str) -> None:
        problems.update(dict.fromkeys(map(int, indexes), f"field {field!r} {problem}"))

    def column_of(field: str) -> Any:
        column = without_dictionary(column_at(batch, field))
        column = column.cast("large_binary") if str(column.type) == "binary_view" else column
        column = column.cast("large_string") if str(column.type) == "string_view" else column
        return column if chosen is None else column.take(chosen)

    def values_of(field: str) -> list[Any]:
        values = python_values(column_of(field))
        note(
            field,
            (i for i, value in enumerate(values) if value is None and field == options.id_field),
            "is null",
        )
        return values

    column = column_of(options.field)
    if options.field_holds_ids:
        block, bad = _id_block(column)
        note(options.field, bad, NOT_IDS)
    else:
        block = text_block(column) or Block.of([])
        note(options.field, find_invalid(block.data, block.offsets), NOT_UTF8)
    if column.null_count:
        note(options.field, np.flatnonzero(integers(column.is_null())), "is null")
    masks = None if options.mask_field is None else values_of(options.mask_field)
    ids = None if options.id_field is None else list(map(as_id, values_of(options.id_field)))
    return replace(block, masks=masks, document_ids=ids), problems


def _id_block(column: Any) -> tuple[Block, NDArray[np.int64]]:
    """Lists of ids, and the indexes of those that hold a null or a number out of range."""
    pa, pc = sys.modules["pyarrow"], sys.modules["pyarrow.compute"]
    column = column.cast(pa.list_(pa.int64())) if pa.types.is_null(column.type) else column
    offsets = offsets_of(integers(pc.list_value_length(column)))
    ids = integers(column.flatten(), -1)
    bad = offsets.searchsorted(np.flatnonzero(ids >> 32), "right") - 1
    return Block(ids.astype(np.uint32), offsets), bad


def integers(array: Any, null: int = 0) -> NDArray[np.int64]:
    """An array in NumPy. pyarrow's own ways import pandas, which is slow, and unsafe on a reader thread."""
    wide = array.cast("int64", safe=False)
    values = np.frombuffer(wide.buffers()[1] or b"", np.int64, wide.offset + len(wide))[wide.offset :]
    return np.where(integers(array.is_null()), null, values) if array.null_count else values


def python_values(values: Any) -> list[Any]:
    """An array's values or a batch's records, with None for one that holds invalid UTF-8."""
    try:
        return list(values.to_pylist())
    except UnicodeDecodeError:
        half = len(values) // 2
        return python_values(values.slice(0, half)) + python_values(values.slice(half)) if half else [None]


def is_id_type(kind: Any) -> bool:
    return "list" in str(kind).partition("<")[0] and str(kind.value_type).startswith(("int", "uint", "null"))


def type_at(schema: Any, field: str) -> Any:
    """The type of a column or, failing that, of the field at a dotted path; or None."""
    kind = sys.modules["pyarrow"].struct(list(schema))
    for name in [field] if field in schema.names else field.split("."):
        if not str(kind).startswith("struct") or kind.get_field_index(name) < 0:
            return None
        kind = kind.field(name).type
    return kind


def column_at(batch: Any, field: str) -> Any:
    if field in batch.schema.names:
        return batch.column(field)
    first, *rest = field.split(".")
    return sys.modules["pyarrow.compute"].struct_field(batch.column(first), rest)


def paths_of(fields: Any) -> Iterator[str]:
    for field in fields:
        nested = str(field.type).startswith("struct")
        yield from (f"{field.name}.{path}" for path in paths_of(field.type)) if nested else [field.name]
