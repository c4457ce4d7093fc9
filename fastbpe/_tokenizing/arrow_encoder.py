"""The encoder as a step in somebody else's pipeline."""

from __future__ import annotations

from typing import Any

from fastbpe._documents.reader import missing_field
from fastbpe._encoding import Encoding, check_encoding, encoding_internals
from fastbpe._encoding.internals import Specials
from fastbpe._util.checks import check_integer
from fastbpe._util.lazy import require
from fastbpe._util.pickles import check_format

_FORMAT = 1


class ArrowEncoder:
    """A picklable callable that adds a column of ids, as list<int32>, to an Arrow table or record batch.

    It is made for Ray Data's `map_batches(..., batch_format="pyarrow")` and for
    `dataset.with_format("arrow").map(..., batched=True)`. They run it on every core, so it takes one thread
    unless told otherwise. The other options are those of `Encoding.encode_flat`.

    Args:
        enc: The vocabulary to encode with.
        field: The column that holds the text.
        output: The column for the ids. If there is one of that name, it is replaced.
        keep_text: Whether the text stays in the result. Other columns always do.

    Example:
        encode = fastbpe.ArrowEncoder(fastbpe.load("gpt2"), eos="<|endoftext|>")
        table = encode(pyarrow.table({"text": ["Hello world"]}))
        table["input_ids"].to_pylist()  # [[15496, 995, 50256]]
    """

    __module__ = "fastbpe"  # the name that pickles store

    def __init__(
        self,
        enc: Encoding,
        *,
        field: str = "text",
        output: str = "input_ids",
        keep_text: bool = True,
        bos: int | str | None = None,
        eos: int | str | None = None,
        allowed_special: Specials = (),
        add_special_tokens: bool = False,
        num_threads: int = 1,
    ) -> None:
        check_encoding(enc, "enc")
        if not (isinstance(field, str) and isinstance(output, str)):
            raise TypeError("field and output must be names of columns")
        encoding_internals(enc).select(allowed_special)  # a mistake shows here, not in a worker
        self._encoding, self._field, self._output, self._keep_text = enc, field, output, bool(keep_text)
        self._options: dict[str, Any] = {
            "bos": None if bos is None else encoding_internals(enc).token_id(bos, "bos"),
            "eos": None if eos is None else encoding_internals(enc).token_id(eos, "eos"),
            # Sorted, since `datasets` finds its cache by a hash of the pickle.
            "allowed_special": "all" if allowed_special == "all" else sorted(allowed_special or ()),
            "add_special_tokens": bool(add_special_tokens),
            "num_threads": check_integer("num_threads", num_threads, 1),
        }

    def __getstate__(self) -> dict[str, Any]:
        columns = {"field": self._field, "output": self._output, "keep_text": self._keep_text}
        return {"format": _FORMAT, "enc": self._encoding, **columns, **self._options}

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_format("ArrowEncoder", state.get("format"), _FORMAT)
        ArrowEncoder.__init__(self, **{key: value for key, value in state.items() if key != "format"})

    def __call__(self, batch: Any) -> Any:
        pa = require("pyarrow", "data", "ArrowEncoder")
        if not isinstance(batch, (pa.Table, pa.RecordBatch)):
            raise TypeError(
                f"expected an Arrow table, not {type(batch).__name__}: give map_batches "
                'batch_format="pyarrow", or call the dataset\'s with_format("arrow") before map'
            )
        if self._field not in batch.schema.names:
            raise ValueError(missing_field(self._field, batch.schema.names))
        flat = self._encoding.encode_flat(batch.column(self._field), **self._options)
        if len(flat.ids) >= 1 << 31:
            raise ValueError(f"{len(flat.ids):,} ids do not fit one Arrow list array: use smaller batches")
        ids = pa.ListArray.from_arrays(flat.offsets.astype("int32"), flat.ids.view("int32"))
        dropped = {self._output} if self._keep_text else {self._output, self._field}
        kept = [index for index, name in enumerate(batch.schema.names) if name not in dropped]
        return batch.select(kept).append_column(self._output, ids)
