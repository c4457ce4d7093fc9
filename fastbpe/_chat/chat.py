"""The Chat class."""

from __future__ import annotations

import hashlib
import json
import os
import warnings
from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from fastbpe._chat.messages import (
    ASSISTANT,
    OPTION_FIELDS,
    RECORD_FIELDS,
    Conversation,
    checked_tools,
    conversation_of,
    plain,
)
from fastbpe._chat.mistakes import check_markers, check_options
from fastbpe._chat.renderer import Rendered, Renderer
from fastbpe._chat.trajectory import Trajectory
from fastbpe._corpus.corpus import Corpus
from fastbpe._encoding import Encoding, encoding_internals
from fastbpe._encoding.internals import Specials, check_specials
from fastbpe._loading.load import load
from fastbpe._packing.chunk_encoder import EncodedChunk
from fastbpe._packing.packer import Packer
from fastbpe._packing.record_encoder import RecordEncoder
from fastbpe._util.checks import check_choice, thread_count
from fastbpe._util.lazy import require
from fastbpe._util.pickles import check_format
from fastbpe._vocabulary.vocabulary import Vocabulary

if TYPE_CHECKING:
    from numpy.typing import NDArray

_FORMAT = 1
TrainOn = Literal["all", "last", "none"]
_TRAIN_ON = ("all", "last", "none")
_LOSSES = {
    "dropped_documents": "dropped, as too long for a row or with nothing to train on",
    "truncated_documents": "cut to fit a row",
    "skipped_records": "skipped as malformed",
}
Messages = Sequence[Any] | Mapping[str, Any]
Tools = Sequence[Mapping[str, Any]] | None


class Chat(RecordEncoder):
    """Turns messages into ids and a loss mask, by a model's own chat template. Safe across threads.

    Args:
        source: A Hub id, a folder or a transformers tokenizer. With `template`, anything that `load` takes.
        template: Jinja to use instead of the model's, or the name of one of its templates.
        train_on: The assistant's turns that the mask covers: "all", the "last" or "none".
        allowed_special: The special tokens (a set, or "all") that become ids even inside a message.
        template_options: Variables for the template in every call, such as `enable_thinking`.

    Attributes:
        encoding: The model's vocabulary.

    Example:
        >>> chat = fastbpe.Chat("HuggingFaceTB/SmolLM2-135M-Instruct")
        >>> messages = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
        >>> ids, mask = chat.encode(messages)
        >>> chat.encoding.decode(ids[mask])
        'Hello<|im_end|>'
    """

    __module__ = "fastbpe"  # the name that pickles store

    encoding: Encoding
    _record_fields, _option_fields = RECORD_FIELDS, OPTION_FIELDS

    def __init__(
        self,
        source: object,
        *,
        template: str | None = None,
        train_on: TrainOn = "all",
        allowed_special: Specials = (),
        template_options: Mapping[str, Any] | None = None,
    ) -> None:
        check_choice("train_on", train_on, _TRAIN_ON)
        allowed = check_specials(allowed_special, "allowed_special")
        if not isinstance(template_options, Mapping | None):
            raise TypeError(f"template_options must be a dict, not {type(template_options).__name__}")
        encoding = source if isinstance(source, Encoding) else load(source)
        vocabulary = encoding_internals(encoding).vocabulary
        variables = _token_variables(vocabulary) | plain(template_options or {})
        # Sorted, since `datasets` finds its cache by a hash of the pickle.
        listed = allowed if allowed == "all" else sorted(allowed)
        self._renderer = Renderer(encoding, _templates(vocabulary, template), variables, listed)
        self.encoding, self._train_on = encoding, train_on
        check_options(template_options or {}, self._renderer.names)
        if template is not None and template not in vocabulary.settings.chat_templates:
            check_markers(template, vocabulary)

    def __getstate__(self) -> dict[str, Any]:
        return {"format": _FORMAT, "renderer": self._renderer.state, "train_on": self._train_on}

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_format("Chat", state.get("format"), _FORMAT)
        self._renderer, self._train_on = Renderer(**state["renderer"]), state["train_on"]
        self.encoding = self._renderer.encoding

    def encode(
        self,
        messages: Messages,
        *,
        tools: Tools = None,
        add_generation_prompt: bool = False,
        train_on: TrainOn | None = None,
        **template_options: Any,
    ) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
        """The ids of a conversation, and a mask that is true for those that the assistant writes.

        Args:
            messages: A list of messages, or a record: OpenAI's, ShareGPT's, or a prompt and completion.
            tools: The JSON schemas of the tools that the model may call.
            add_generation_prompt: End with the prompt for the assistant's next turn.
            train_on: Overrides the Chat's own.
            **template_options: Variables for the template, such as `enable_thinking`.

        Raises:
            ValueError: A message is malformed, the template rejects it, or a turn's place is in doubt.
        """
        check_choice("train_on", train_on, (None, *_TRAIN_ON))
        conversation = self._conversation(messages, tools, template_options)
        train_on = train_on or self._train_on
        # A list of messages has the ids of apply_chat_template, whatever the template makes of it.
        render = (
            self._renderer.render_for_training if isinstance(messages, Mapping) else self._renderer.render
        )
        rendered = render(conversation, train_on, bool(add_generation_prompt))
        if rendered.fault:
            warnings.warn(rendered.fault, stacklevel=2)
        ids, mask = self._renderer.encode(rendered)
        return ids.astype(np.int64), mask

    def render(
        self,
        messages: Messages,
        *,
        tools: Tools = None,
        add_generation_prompt: bool = False,
        **template_options: Any,
    ) -> str:
        """The text of a conversation, to read. Encoding it would lose what `encode` knows of special tokens.

        Args:
            messages, tools, add_generation_prompt, **template_options: As for `encode`.
        """
        conversation = self._conversation(messages, tools, template_options)
        return self._renderer.bound(conversation.options)(conversation.messages, bool(add_generation_prompt))

    def trajectory(self, messages: Messages, *, tools: Tools = None, **template_options: Any) -> Trajectory:
        """Starts a conversation in which a model takes part. Its ids are the first prompt.

        Args:
            messages, tools, **template_options: As for `encode`. None of these messages is trained on.
        """
        return Trajectory(self._renderer, self._conversation(messages, tools, template_options))

    def dataset(
        self,
        source: Any,
        *,
        seq_len: int,
        overlong: Literal["drop", "truncate", "raise"] = "drop",
        field: str | None = None,
        on_error: Literal["raise", "skip"] = "raise",
    ) -> Any:
        """Packs conversations into a `datasets.Dataset` of rows, for Trainer and TRL's SFTTrainer.

        The rows are kept in memory, at 12 bytes a position. `Packer(source, encoding=chat)` streams them.

        Args:
            source: A path, a Corpus, a dataset or an iterable of records.
            seq_len: The length of a row, which holds whole conversations and then padding.
            overlong: What happens to a conversation that is longer than a row.
            field: The key that holds the messages, if it is not a usual one.
            on_error: With a path, "skip" passes over bad records and counts them. A Corpus has its own.

        Returns:
            A dataset of `input_ids`, `labels`, `position_ids` and `seq_lengths`, with the Packer's `stats`.

        Example:
            >>> chat = fastbpe.Chat("HuggingFaceTB/SmolLM2-135M-Instruct")
            >>> chat.dataset([{"prompt": "Hi", "completion": "Hello"}] * 3, seq_len=80)["seq_lengths"][0]
            [34, 34, 12]
        """
        require("datasets", None, "Chat.dataset")
        if isinstance(source, (str, os.PathLike)):
            source = Corpus(source, field=field or "text", on_error=on_error)
        elif on_error != "raise":
            raise ValueError("on_error is for a path: a Corpus takes its own, and other sources have none")
        packer = Packer(
            source,
            encoding=self,
            field=field or "input_ids",
            batch_size=1,
            seq_len=seq_len,
            labels="unshifted",
            overlong=overlong,
            rank=0,  # Trainer's sampler splits the rows among ranks
            world_size=1,
        )
        rows = import_module("fastbpe._chat.packed_rows").packed_rows(packer)
        stats = packer.stats
        losses = [f"{stats[name]:,} {words}" for name, words in _LOSSES.items() if stats[name]]
        if rows is None:
            raise ValueError(
                f"no conversation is left to train on: {'; '.join(losses) or 'the source is empty'}"
            )
        if losses:
            warnings.warn(f"{stats['documents']:,} conversations packed; {'; '.join(losses)}", stacklevel=2)
        rows.stats = stats
        return rows

    def _conversation(self, messages: Messages, tools: Tools, options: dict[str, Any]) -> Conversation:
        check_options(options, self._renderer.names, stacklevel=4)
        conversation = conversation_of(messages)
        if tools is not None:
            conversation.options["tools"] = checked_tools(tools)
        conversation.options.update(plain(options))
        return conversation

    def _identity(self) -> dict[str, Any]:
        settings = {name: value for name, value in self._renderer.state.items() if name != "encoding"}
        digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()
        return {"chat template and options": digest[:16], "train_on": self._train_on}

    def _prepare(self, record: Any, field: str | None) -> Rendered:
        conversation = conversation_of(record, field)
        rendered = self._renderer.render_for_training(conversation, self._train_on)
        ends_with_turn = rendered.spans and conversation.messages[-1]["role"] == ASSISTANT
        if ends_with_turn and self._renderer.turns(conversation.options).probe.stop_opens_next:
            warnings.warn(
                "this template writes no stop token after a conversation's last turn, so the model would not "
                "learn to stop there: end each conversation with an empty user message",
                stacklevel=1,
            )
        return rendered

    def _encode_prepared(self, prepared: Sequence[Rendered], num_threads: int | None) -> EncodedChunk:
        ids, offsets, mask = self._renderer.encode_many(prepared, thread_count(num_threads))
        return EncodedChunk(ids, offsets, mask.view(np.uint8))


def _templates(vocabulary: Vocabulary, template: str | None) -> dict[str, str]:
    """Those that may be used: "default", and perhaps "tool_use" for conversations with tools."""
    own = vocabulary.settings.chat_templates
    if template is not None:
        if not isinstance(template, str):
            raise TypeError(f"template must be a str, not {type(template).__name__}")
        if template not in own and "{{" not in template and "{%" not in template:
            raise ValueError(
                f"template={template[:80]!r} is neither Jinja nor one of the model's templates, {sorted(own)}"
            )
        return {"default": own.get(template, template)}
    if unread := vocabulary.settings.unread:
        raise FileNotFoundError(
            f"{unread[0]} of {vocabulary.name} cannot be fetched, and may hold its template"
        )
    if "default" not in own:
        choice = f"one of {sorted(own)}" if own else "the Jinja of one"
        raise ValueError(f"{vocabulary.name} has no default chat template: pass template=, {choice}")
    return {name: own[name] for name in ("default", "tool_use") if name in own}


def _token_variables(vocabulary: Vocabulary) -> dict[str, Any]:
    """`bos_token` and the like. A vocabulary with no settings may still know its BOS and EOS."""
    ends = {"bos_token": vocabulary.bos_id, "eos_token": vocabulary.eos_id}
    known = {name: t.text for t in vocabulary.added for name, end in ends.items() if t.id == end}
    return dict(vocabulary.settings.special_tokens) or known
