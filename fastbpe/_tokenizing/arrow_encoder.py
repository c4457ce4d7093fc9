"""The encoder as a step in somebody else's pipeline."""

from __future__ import annotations

from typing import Any

from fastbpe._documents.reader import missing_field
from fastbpe._encoding import Encoding, check_encoding, encoding_internals
from fastbpe._encoding.internals import Specials
from fastbpe._packing.record_encoder import RecordEncoder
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
        enc: The vocabulary to encode with. Or a Chat: then the rows are conversations, and their loss masks
            are added too, as list<int8>.
        field: The column that holds the text. A Chat finds the usual ones, such as "messages", by itself.
        output: The column for the ids. If there is one of that name, it is replaced.
        keep_text: Whether the text stays in the result. Other columns always do.
        mask_output: The column for a Chat's masks. The default is the one that TRL reads.

    Example:
        encode = fastbpe.ArrowEncoder(fastbpe.load("gpt2"), eos="<|endoftext|>")
        table = encode(pyarrow.table({"text": ["Hello world"]}))
        table["input_ids"].to_pylist()  # [[15496, 995, 50256]]
    """

    __module__ = "fastbpe"  # the name that pickles store

    def __init__(
        self,
        enc: Encoding | RecordEncoder,
        *,
        field: str = "text",
        output: str = "input_ids",
        keep_text: bool = True,
        bos: int | str | None = None,
        eos: int | str | None = None,
        allowed_special: Specials = (),
        add_special_tokens: bool = False,
        num_threads: int = 1,
        mask_output: str = "assistant_masks",
    ) -> None:
        self._chat, self._mask_output = None, mask_output
        if isinstance(enc, RecordEncoder):
            self._chat, enc = enc, enc.encoding
            if bos is not None or eos is not None or allowed_special or add_special_tokens:
                raise ValueError(
                    "a Chat's template decides on special tokens: leave out ArrowEncoder's options"
                )
            if mask_output == output:
                raise ValueError(f"output and mask_output are both {output!r}")
        check_encoding(enc, "enc")
        if not (isinstance(field, str) and isinstance(output, str) and isinstance(mask_output, str)):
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
        chat = {} if self._chat is None else {"enc": self._chat, "mask_output": self._mask_output}
        return {"format": _FORMAT, "enc": self._encoding, **columns, **self._options, **chat}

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
        read = [self._field]
        if self._chat is None:
            if self._field not in batch.schema.names:
                raise ValueError(missing_field(self._field, batch.schema.names))
            flat = self._encoding.encode_flat(batch.column(self._field), **self._options)
            offsets, added = flat.offsets, {self._output: flat.ids.view("int32")}
        else:
            read, (ids, offsets, mask) = self._conversations(self._chat, batch)
            added = {self._output: ids.view("int32"), self._mask_output: mask.view("int8")}
        if offsets[-1] >= 1 << 31:
            raise ValueError(f"{offsets[-1]:,} ids do not fit one Arrow list array: use smaller batches")
        dropped = {*added, *(() if self._keep_text else read)}
        batch = batch.select([index for index, name in enumerate(batch.schema.names) if name not in dropped])
        for name, values in added.items():
            batch = batch.append_column(name, pa.ListArray.from_arrays(offsets.astype("int32"), values))
        return batch

    def _conversations(self, chat: RecordEncoder, batch: Any) -> tuple[list[str], Any]:
        """The columns that were read, and their ids, offsets and mask."""
        field, names = None if self._field == "text" else self._field, batch.schema.names
        wanted = chat._record_fields if field is None else (field, field.partition(".")[0])
        if not set(wanted) & set(names):
            raise ValueError(missing_field(wanted[0], names))
        read, prepared = [name for name in names if name in (*wanted, *chat._option_fields)], []
        for record in batch.select(read).to_pylist():
            try:
                prepared.append(chat._prepare(record, field))
            except ValueError as error:
                raise ValueError(f"row {len(prepared)} of the batch: {error}") from None
        return read, chat._encode_prepared(prepared, self._options["num_threads"])
