"""The Trajectory class."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fastbpe._chat.continuation import Continuation
from fastbpe._chat.messages import Conversation, Message, checked_messages
from fastbpe._chat.renderer import Renderer
from fastbpe._util.pickles import check_format

if TYPE_CHECKING:
    from numpy.typing import NDArray

    _Part = tuple[NDArray[np.int64], NDArray[np.bool_]]

_FORMAT = 1
_REPLY_END = 32  # the ids in which a stop marker is looked for, should it not be one token


class Trajectory:
    """The ids of a conversation in which a model takes part. `Chat.trajectory` starts one.

    It only appends, so a trainer sees the very ids that were sampled, after the very prompts.

    Example:
        >>> chat = fastbpe.Chat("HuggingFaceTB/SmolLM2-135M-Instruct")
        >>> trajectory = chat.trajectory([{"role": "user", "content": "Name a fruit."}])
        >>> trajectory.add_reply(chat.encoding.encode("An app"))  # cut off
        >>> trajectory.add_messages([{"role": "user", "content": "Go on."}])
        >>> chat.encoding.decode(trajectory.ids[trajectory.mask])
        'An app'
        >>> chat.encoding.decode(trajectory.ids).splitlines()[-4:]
        ['An app<|im_end|>', '<|im_start|>user', 'Go on.<|im_end|>', '<|im_start|>assistant']
    """

    __module__ = "fastbpe"  # the name that pickles store

    def __init__(self, renderer: Renderer, conversation: Conversation) -> None:
        ids, mask = renderer.encode(renderer.render(conversation, "none", cue=True))
        state = {"opening": conversation.messages, "options": conversation.options}
        self._set_up(renderer, {**state, "exchanges": [], "ids": ids, "mask": mask, "reply_end": None})

    def _set_up(self, renderer: Renderer, state: dict[str, Any]) -> None:
        self._renderer, self._opening, self._options = renderer, _copied(state["opening"]), state["options"]
        self._continuation = Continuation(renderer, self._opening, self._options)
        # Forks share all that follows, so none of it is changed in place.
        self._parts: tuple[_Part, ...] = (_frozen(state["ids"], state["mask"]),)
        self._exchanges: tuple[list[Message], ...] = tuple(state["exchanges"])
        self._reply_end: list[int] | None = state["reply_end"]  # None until the model has had its turn

    def __getstate__(self) -> dict[str, Any]:
        return {
            "format": _FORMAT,
            "renderer": self._renderer.state,
            "opening": self._opening,
            "options": self._options,
            "exchanges": list(self._exchanges),
            "ids": self.ids.astype("<u4").tobytes(),
            "mask": self.mask.tobytes(),
            "reply_end": self._reply_end,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_format("Trajectory", state.get("format"), _FORMAT)
        arrays = {"ids": np.frombuffer(state["ids"], "<u4"), "mask": np.frombuffer(state["mask"], np.bool_)}
        self._set_up(Renderer(**state["renderer"]), state | arrays)

    def __len__(self) -> int:
        return sum(len(ids) for ids, _ in self._parts)

    @property
    def ids(self) -> NDArray[np.int64]:
        """All ids so far, read-only. When it is the model's turn, they are its prompt."""
        return self._joined()[0]

    @property
    def mask(self) -> NDArray[np.bool_]:
        """True for exactly the ids that `add_reply` was given."""
        return self._joined()[1]

    def add_reply(self, ids: Any) -> None:
        """Appends what the model sampled. A second call goes on with a turn that was cut off.

        Args:
            ids: A list, array or tensor, with the stop token if one was sampled, and with no padding.
        """
        given = np.asarray(ids.tolist() if hasattr(ids, "cpu") else ids)
        if given.ndim != 1 or (given.size and given.dtype.kind not in "iu"):
            kind = type(ids).__name__ if given.ndim == 0 else f"{given.dtype} of shape {given.shape}"
            raise TypeError(f"a reply is one row of ids, not {kind}")
        if given.size and not 0 <= given.min() <= given.max() < 2**32:
            raise ValueError(f"a reply's ids must be from 0 to 2**32 - 1, not {given.min()} to {given.max()}")
        if given.size and self._reply_end and self._continuation.has_ended(self._reply_end):
            raise ValueError("the last reply ended with its stop token: call add_messages first")
        if len(given) >= len(self._parts[0][0]) > 0 and np.array_equal(given[: len(self)], self.ids):
            raise ValueError("the reply begins with its prompt: of generate's output, give output[len(ids):]")
        reply_end = [*(self._reply_end or ()), *given[-_REPLY_END:].tolist()][-_REPLY_END:]
        if self._continuation.is_padded(reply_end, self._renderer.state["variables"].get("pad_token")):
            raise ValueError(
                "the reply ends with padding, which was not sampled: cut it after its stop token"
            )
        self._parts += (_frozen(given, np.ones(len(given), np.bool_)),)
        self._reply_end = reply_end

    def add_messages(self, messages: Sequence[Any]) -> None:
        """Closes the reply if it was cut off, and appends messages and the prompt for the next reply.

        Args:
            messages: All that come before the model's next turn, such as tools' results or the user's answer.

        Raises:
            ValueError: The template cannot be continued so. The trajectory is left as it was.
        """
        if self._reply_end is None:
            raise ValueError(
                "it is the model's turn, and its prompt cannot be taken back: call add_reply first, "
                "and give add_messages all of a turn's messages at once"
            )
        checked = _copied(checked_messages(messages))
        ids = self._continuation.ids(self._reply_end, checked, lambda: self._exchanges)
        self._parts += (_frozen(ids, np.zeros(len(ids), np.bool_)),)
        self._exchanges += (checked,)
        self._reply_end = None

    def fork(self) -> Trajectory:
        """A trajectory that goes its own way from here. Nothing is encoded or copied."""
        self._joined()
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def _joined(self) -> _Part:
        if len(self._parts) > 1:
            self._parts = (_frozen(*map(np.concatenate, zip(*self._parts, strict=True)), copy=False),)
        return self._parts[0]


def _copied(messages: list[Message]) -> list[Message]:
    """A message that is only a role and a text has been checked without a copy."""
    return list(map(dict, messages))


def _frozen(ids: NDArray[Any], mask: NDArray[np.bool_], *, copy: bool = True) -> _Part:
    ids = ids.astype(np.int64, copy=copy)
    ids.flags.writeable = mask.flags.writeable = False
    return ids, mask
