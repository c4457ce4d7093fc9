"""The Packer class."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict
from typing import Any, Literal

from fastbpe._corpus.corpus import Corpus, corpus_internals
from fastbpe._encoding import Encoding, check_encoding, encoding_internals
from fastbpe._encoding.internals import Specials, check_specials
from fastbpe._packing.batch_spec import Batch, BatchSpec
from fastbpe._packing.chunk_encoder import ChunkEncoder, token_id
from fastbpe._packing.sharded_order import ShardedOrder
from fastbpe._packing.sources import source_of
from fastbpe._util.checks import check_integer
from fastbpe._util.errors import SAME_SOURCE
from fastbpe._util.pickles import added_attributes, check_format

_PICKLE_FORMAT = 1


class Packer:
    """Packs documents into training batches: dicts of NumPy arrays.

    Each `iter()` starts the epoch anew, or goes on from a state that was just loaded. A source that can
    be read only once goes on from where it was.

    Args:
        source: A Corpus, a `datasets` dataset, or an iterable of texts, id sequences or mappings.
        encoding: Encodes the texts, and checks ids.
        batch_size, seq_len: A batch's rows, and their length.
        max_tokens: A batch's positions, if not batch_size * seq_len.
        field: The key of a mapping that holds the text or ids.
        bos, eos: An id, or a special token's text, to put around each document.
        mask_documents: Add position_ids and document_ids.
        flatten: Give one row, with the bounds of its pieces.
        labels: "shifted" labels are the next ids; "unshifted" is the layout of transformers' models.
        strategy: "concat" cuts documents where rows end; "best_fit" keeps them whole, and pads.
        overlong: What happens to a document that is longer than a row.
        mask_field: The key that says what to train on: a 0 or 1 for each id, or spans of characters.
        drop_last: Drop the last, partial batch instead of padding it.
        pad: The id of padding: by default the EOS, or 0.
        steps: Give exactly so many batches, running on into later epochs.
        max_pieces: Give flattened batches at most so many pieces, and their bounds a fixed shape.
        prefetch: How many batches a background thread keeps encoded, at least. 0 uses no thread.
        num_threads, allowed_special, add_special_tokens: As for `Encoding.encode_flat`.

    Example:
        >>> enc = fastbpe.load("gpt2")
        >>> texts = ["One two three", "Four five"]
        >>> packer = fastbpe.Packer(
        ...     texts, encoding=enc, batch_size=1, seq_len=7, eos=enc.eos_id, labels="unshifted"
        ... )
        >>> [enc.decode(batch["input_ids"][0].tolist()) for batch in packer]
        ['One two three<|endoftext|>Four five<|endoftext|>']
    """

    __module__ = "fastbpe"  # the name that pickles store

    _order: ShardedOrder

    def __init__(
        self,
        source: Iterable[Any],
        *,
        encoding: Encoding | None = None,
        batch_size: int | None = None,
        seq_len: int | None = None,
        max_tokens: int | None = None,
        field: str = "input_ids",
        bos: int | str | None = None,
        eos: int | str | None = None,
        mask_documents: bool = False,
        flatten: bool = False,
        labels: Literal["shifted", "unshifted"] = "shifted",
        strategy: Literal["concat", "best_fit"] = "concat",
        overlong: Literal["split", "truncate", "drop", "raise"] = "split",
        mask_field: str | None = None,
        drop_last: bool = True,
        pad: int | str | None = None,
        steps: int | None = None,
        max_pieces: int | None = None,
        prefetch: int = 2,
        num_threads: int | None = None,
        allowed_special: Specials = (),
        add_special_tokens: bool = False,
    ) -> None:
        if encoding is not None:
            check_encoding(encoding, "encoding")
        encoder = ChunkEncoder(
            encoding,
            token_id("bos", bos, encoding),
            token_id("eos", eos, encoding),
            check_specials(allowed_special, "allowed_special"),
            bool(add_special_tokens),
            None if num_threads is None else check_integer("num_threads", num_threads, 1),
        )
        pads = (token_id("pad", pad, encoding), encoder.eos, getattr(encoding, "eos_id", None), 0)
        spec = BatchSpec(
            batch_size=batch_size,
            seq_len=seq_len,
            max_tokens=max_tokens,
            max_pieces=max_pieces,
            mask_documents=bool(mask_documents),
            flatten=bool(flatten),
            labels=labels,
            strategy=strategy,
            overlong=overlong,
            drop_last=bool(drop_last),
            pad=next(token for token in pads if token is not None),
        )
        documents = source_of(source, field, mask_field)
        if isinstance(source, Corpus):
            _check_corpus(source, encoding)
        steps = None if steps is None else check_integer("steps", steps, 0)
        self._order = ShardedOrder(documents, encoder, spec, steps, check_integer("prefetch", prefetch, 0))

    def __getstate__(self) -> dict[str, Any]:
        order = self._order
        return {
            "format": _PICKLE_FORMAT,
            "source": order.source.documents,
            "options": {
                **vars(order.encoder),
                **asdict(order.spec),
                "field": order.source.field,
                "mask_field": order.source.mask_field,
                "steps": order.steps,
                "prefetch": order.prefetch,
            },
            **order.pickled(),
            "attributes": added_attributes(self, Packer),
        }

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        check_format("Packer", pickled.get("format"), _PICKLE_FORMAT)
        vars(self).update(pickled["attributes"])
        Packer.__init__(self, pickled["source"], **(pickled["options"] | {"pad": None}))
        self._order.spec.pad = pickled["options"]["pad"]  # the default, 0, need not be an id of the encoding
        self._order.unpickle(pickled)

    def __iter__(self) -> Iterator[Batch]:
        return iter(self._order)

    @property
    def stats(self) -> dict[str, int]:
        """Counts of what went into this pass's batches, and of what did not."""
        return self._order.stats

    def set_epoch(self, epoch: int) -> None:
        """Chooses the epoch of the next iteration. A loaded state is kept only if it is of that epoch."""
        self._order.set_epoch(check_integer("epoch", epoch, 0))

    def state_dict(self) -> dict[str, Any]:
        """A checkpoint of the position after the last batch given out, as plain data that JSON can hold."""
        return self._order.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next iteration resume from a checkpoint. One of any other run is a ValueError."""
        self._order.load_state_dict(state)


def packer_order(packer: Packer) -> ShardedOrder:
    """The one way in which other modules reach past a Packer's public methods."""
    return packer._order


def _check_corpus(corpus: Corpus, encoding: Encoding | None) -> None:
    if encoding is None and not corpus_internals(corpus).holds_ids:
        raise TypeError("the corpus holds text: give the Packer an encoding")
    files = {
        reader.vocabulary: reader.file for reader in corpus_internals(corpus).readers if reader.vocabulary
    }
    wanted = (
        encoding_internals(encoding).fingerprint
        if encoding is not None and files
        else next(iter(files), None)
    )
    for vocabulary, file in files.items():
        if vocabulary != wanted:
            other = f"that of {files[wanted]}" if wanted in files else f"the Packer's encoding: {SAME_SOURCE}"
            raise ValueError(f"{file} was written with another vocabulary than {other}")
