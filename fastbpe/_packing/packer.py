"""The Packer class."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict
from functools import partial
from typing import Any, Literal

from fastbpe._corpus.corpus import Corpus, corpus_internals
from fastbpe._encoding import Encoding, check_encoding
from fastbpe._encoding.internals import Specials, check_specials
from fastbpe._packing.batch_spec import Batch, BatchSpec
from fastbpe._packing.blend import ONLY_SOURCE
from fastbpe._packing.chunk_encoder import ChunkEncoder, token_id
from fastbpe._packing.global_order import GlobalOrder
from fastbpe._packing.mix import Mix, mix_internals
from fastbpe._packing.record_encoder import RecordChunkEncoder, RecordEncoder
from fastbpe._packing.record_sources import record_source_of
from fastbpe._packing.sharded_order import ShardedOrder
from fastbpe._packing.sources import DocumentSource, source_of
from fastbpe._packing.stored_ids import check_vocabularies
from fastbpe._util.checks import check_choice, check_integer, check_ranks
from fastbpe._util.pickles import added_attributes, check_format
from fastbpe._util.ranks import for_a_new_process, group_ranks

_PICKLE_FORMAT = 1


class _Default(str):
    """A default that is told apart from the same word given by the caller, since a Chat has its own."""


_CONCAT: Any = _Default("concat")
_SPLIT: Any = _Default("split")


class Packer:
    """Packs documents into training batches: dicts of NumPy arrays.

    Each `iter()` starts the epoch anew, or goes on from a state that was just loaded. A source that can
    be read only once goes on from where it was.

    Args:
        source: A Corpus, a Mix, a `datasets` dataset, or an iterable of texts, id sequences or mappings.
        encoding: Encodes the texts, and checks ids. With a Chat, the source holds conversations, which are
            never split: `strategy` is "best_fit", and `overlong` is "drop" by default.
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
        order: "global" is one sequence of rows, of which each rank takes its part at every step. Its
            checkpoints resume on any number of ranks, with any batch size. "sharded" splits a Corpus among
            the ranks before it is packed. That is the default, except for a Mix.
        rank, world_size: This process's place among those that share the source. By default they come from
            torch.distributed, or from RANK and WORLD_SIZE in the environment.
        provenance: Add a list with each piece's source, file, record and id. It needs the global order.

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

    _order: ShardedOrder | GlobalOrder
    _fields: dict[str, Any]  # the options `field` and `mask_field`

    def __init__(
        self,
        source: Iterable[Any] | Mix,
        *,
        encoding: Encoding | RecordEncoder | None = None,
        batch_size: int | None = None,
        seq_len: int | None = None,
        max_tokens: int | None = None,
        field: str = "input_ids",
        bos: int | str | None = None,
        eos: int | str | None = None,
        mask_documents: bool = False,
        flatten: bool = False,
        labels: Literal["shifted", "unshifted"] = "shifted",
        strategy: Literal["concat", "best_fit"] = _CONCAT,
        overlong: Literal["split", "truncate", "drop", "raise"] = _SPLIT,
        mask_field: str | None = None,
        drop_last: bool = True,
        pad: int | str | None = None,
        steps: int | None = None,
        max_pieces: int | None = None,
        prefetch: int = 2,
        num_threads: int | None = None,
        allowed_special: Specials = (),
        add_special_tokens: bool = False,
        order: Literal["sharded", "global"] | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        provenance: bool = False,
    ) -> None:
        records = None
        if isinstance(encoding, RecordEncoder):
            records, encoding = encoding, encoding.encoding
            strategy = "best_fit" if strategy is _CONCAT else strategy
            overlong = "drop" if overlong is _SPLIT else overlong
            if strategy == "concat" or overlong == "split":
                raise ValueError(
                    "a part of a conversation may have no label, so it is packed whole: use "
                    'strategy="best_fit", and overlong="drop", "truncate" or "raise"'
                )
            if bos is not None or eos is not None or allowed_special or add_special_tokens:
                raise ValueError(
                    "a Chat's template decides on special tokens: leave out the Packer's options"
                )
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
        if records is not None:
            encoder = RecordChunkEncoder(**vars(encoder), records=records)
        pads = (token_id("pad", pad, encoding), encoder.eos, getattr(encoding, "eos_id", None), 0)
        spec = BatchSpec(
            batch_size=batch_size,
            seq_len=seq_len,
            max_tokens=max_tokens,
            max_pieces=max_pieces,
            mask_documents=bool(mask_documents),
            flatten=bool(flatten),
            labels=labels,
            strategy="concat" if strategy is _CONCAT else strategy,
            overlong="split" if overlong is _SPLIT else overlong,
            drop_last=bool(drop_last),
            pad=next(token for token in pads if token is not None),
        )
        mix = source if isinstance(source, Mix) else None
        check_choice("order", order, (None, "sharded", "global"))
        order = order or ("global" if mix else "sharded")
        if order == "sharded" and (mix or provenance):
            raise ValueError(f'{"a Mix" if mix else "provenance=True"} needs order="global"')
        steps = None if steps is None else check_integer("steps", steps, 0)
        prefetch, ranks = check_integer("prefetch", prefetch, 0), check_ranks(rank, world_size)
        # With a mask, a Chat's conversations have been tokenized ahead of time.
        read = partial(source_of, mask_field=mask_field)
        if records is not None and mask_field is None:
            read = partial(record_source_of, encoder=records)
        sources = _sources(mix, field, read) if mix else {ONLY_SOURCE: read(source, field)}
        _check_corpora([s.documents for s in sources.values() if isinstance(s.documents, Corpus)], encoding)
        self._fields = {"field": field, "mask_field": mask_field}
        if order == "global":
            self._order = GlobalOrder(sources, mix, encoder, spec, steps, prefetch, bool(provenance))
        else:
            self._order = ShardedOrder(sources[ONLY_SOURCE], encoder, spec, steps, prefetch)
        if ranks:
            self._order.ranks, self._order.splits_any_source = ranks, True

    def __getstate__(self) -> dict[str, Any]:
        order = self._order
        options = {**vars(order.encoder), **asdict(order.spec), **self._fields}
        options["encoding"] = options.pop("records", options["encoding"])
        options.update(steps=order.steps, prefetch=order.prefetch)
        if order.ranks:
            options.update(rank=order.ranks[0], world_size=order.ranks[1])
        if isinstance(order, GlobalOrder):
            options.update(order="global", provenance=order.provenance)
            source = order.mix or order.sources[ONLY_SOURCE].documents
        else:
            source = order.source.documents
        return {
            "format": _PICKLE_FORMAT,
            "source": source,
            "options": options,
            **order.pickled(),
            "inherited_ranks": group_ranks() or order.inherited_ranks,  # a spawned worker has no group to ask
            **for_a_new_process(),
            "attributes": added_attributes(self, Packer),
        }

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        check_format("Packer", pickled.get("format"), _PICKLE_FORMAT)
        vars(self).update(pickled["attributes"])
        Packer.__init__(self, pickled["source"], **(pickled["options"] | {"pad": None}))
        self._order.spec.pad = pickled["options"]["pad"]  # the default, 0, need not be an id of the encoding
        self._order.inherited_ranks = pickled.get("inherited_ranks")
        self._order.unpickle(pickled)

    def __iter__(self) -> Iterator[Batch]:
        return iter(self._order)

    @property
    def stats(self) -> dict[str, int]:
        """Counts of what went into this pass's batches, and of what did not.

        In the global order they are those of all ranks together, and `batches` counts steps.
        """
        return self._order.stats

    @property
    def source_stats(self) -> dict[str, dict[str, Any]]:
        """The `tokens`, `documents` and `epochs` that each source has given to all ranks, by its name.

        A source that is not in a Mix is named "source". It needs the global order.
        """
        if not isinstance(self._order, GlobalOrder):
            raise AttributeError('source_stats needs order="global"')
        return self._order.source_stats

    def skip(self, batches: int) -> None:
        """Jumps ahead by so many steps, as if this rank had taken that many batches.

        The current iteration goes on from there, or else the next. It needs the global order.

        Example:
            >>> packer = fastbpe.Packer([range(100)], batch_size=1, seq_len=4, order="global")
            >>> packer.skip(3)
            >>> next(iter(packer))["input_ids"].tolist()
            [[12, 13, 14, 15]]
        """
        if not isinstance(self._order, GlobalOrder):
            raise ValueError('skip needs order="global"')
        self._order.skip(check_integer("batches", batches, 0))

    def set_epoch(self, epoch: int) -> None:
        """Chooses the epoch of the next iteration. A loaded state is kept only if it is of that epoch."""
        self._order.set_epoch(check_integer("epoch", epoch, 0))

    def state_dict(self) -> dict[str, Any]:
        """A checkpoint of the position after the last batch given out, as plain data that JSON can hold."""
        return self._order.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next iteration resume from a checkpoint. One of any other run is a ValueError.

        In the global order, the ranks, the batches' shape and a Mix's weights may differ from the saved
        run's, and a Mix may have more sources.
        """
        if (
            isinstance(self._order, ShardedOrder)
            and isinstance(state, Mapping)
            and state.get("order") == "global"
        ):
            raise ValueError('the state was saved with order="global": give this Packer that order too')
        self._order.load_state_dict(state)


def packer_order(packer: Packer) -> ShardedOrder | GlobalOrder:
    """The one way in which other modules reach past a Packer's public methods."""
    return packer._order


def _sources(mix: Mix, field: str, read: Callable[[Any, str], DocumentSource]) -> dict[str, DocumentSource]:
    sources = {}
    for name, source in mix_internals(mix).sources.items():
        own_field = corpus_internals(source).options.field if isinstance(source, Corpus) else field
        try:
            sources[name] = read(source, own_field)
        except (TypeError, ValueError) as error:
            raise type(error)(f"source {name!r}: {error}") from None
    return sources


def _check_corpora(corpora: list[Corpus], encoding: Encoding | None) -> None:
    if encoding is None and not all(corpus_internals(corpus).holds_ids for corpus in corpora):
        raise TypeError("the corpus holds text: give the Packer an encoding")
    readers = [reader for corpus in corpora for reader in corpus_internals(corpus).readers]
    check_vocabularies(readers, encoding)
