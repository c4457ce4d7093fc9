"""`train` and the Trainer, which take a corpus through a method's stages."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

from fastbpe._encoding import Encoding, encoding_internals, from_vocabulary
from fastbpe._training import bases, options
from fastbpe._training.counting import Census, Words, read
from fastbpe._training.learning import Limits, Order, learn, learn_boundless
from fastbpe._training.ledger import Ledger
from fastbpe._training.options import Method
from fastbpe._training.token_runs import TokenRuns
from fastbpe._util.checks import check_integer, thread_count
from fastbpe._util.errors import UnsupportedError
from fastbpe._util.progress import step_bar
from fastbpe._util.threads import default_threads
from fastbpe._vocabulary.vocabulary import Vocabulary

_MAX_WORDS = 4  # in a token, under SuperBPE's second pattern
_FIRST_STAGE = 0.9  # the share of the merges that stay within words, unless the caller says
_MAX_THREADS = 64  # each has a table of words


def train(
    texts: Iterable[str | bytes],
    vocab_size: int,
    *,
    method: Method = "bpe",
    pattern: str = options.PATTERN,
    special_tokens: Iterable[str] = (),
    base: Encoding | None = None,
    transition_size: int | None = None,
    **others: Any,
) -> Encoding:
    """Learns a vocabulary from a corpus.

    Args:
        texts: Documents as str or UTF-8 bytes, an Arrow array of strings, or a Corpus.
        vocab_size: The number of ids, special tokens included.
        method, pattern, special_tokens, base, transition_size, others: As for Trainer.

    >>> trained = fastbpe.train(["low lower lowest"], 259, special_tokens=["<end>"])
    >>> trained.decode_tokens_bytes(trained.encode("lowly"))
    [b'low', b'l', b'y']
    """
    first = options.first_free_id(base)
    specials = options.new_specials(special_tokens, base)
    options.goal(vocab_size, first, len(specials), options.transition(method, transition_size, first))
    trainer = Trainer(
        texts,
        method=method,
        pattern=pattern,
        special_tokens=specials,
        base=base,
        transition_size=transition_size,
        **others,
    )
    return trainer._train(vocab_size)


class Trainer:
    """Reads a corpus once, and then applies and learns merges. It is for one thread at a time.

    Args:
        texts: Documents as str or UTF-8 bytes, an Arrow array of strings, or a Corpus.
        method: "bpe"; "superbpe", whose last merges cross spaces; "boundless", where whole words merge too;
            or "bne", whose merges join several tokens at once.
        pattern: What splits the text into words: a known name or a regex.
        special_tokens: They get the last ids. In the corpus they part the text, and are not learned from.
        base: A vocabulary to extend. It keeps its ids, and splits the text in its own way.
        min_frequency: No merge is learned from fewer occurrences.
        max_token_bytes: No longer token is learned.
        transition_size: For superbpe, the size at which merges start to cross spaces. By default that is
            after nine tenths of the merges, or at once with a base.
        max_parts: For bne, the most tokens that one merge joins. By default 4.
        num_threads: By default, the CPUs that the process may use. The result does not depend on it.
        progress: Whether to draw bars on standard error. By default, if that is a terminal.

    >>> trainer = fastbpe.Trainer(["low lower lowest"])
    >>> trainer.train(258).n_vocab, trainer.merges
    (258, [(b'l', b'o'), (b'lo', b'w')])
    """

    def __init__(
        self,
        texts: Iterable[str | bytes],
        *,
        method: Method = "bpe",
        pattern: str = options.PATTERN,
        special_tokens: Iterable[str] = (),
        base: Encoding | None = None,
        min_frequency: int = 1,
        max_token_bytes: int | None = None,
        transition_size: int | None = None,
        max_parts: int | None = None,
        num_threads: int | None = None,
        progress: bool | None = None,
    ) -> None:
        first = options.first_free_id(base)
        options.check_method(method, base, pattern)
        self._method, self._progress = method, progress
        self._specials = options.new_specials(special_tokens, base)
        self._transition = options.transition(method, transition_size, first)
        if base is not None and method == "superbpe" and transition_size is None:
            self._transition = first
        self._threads = min(thread_count(num_threads) or default_threads(), _MAX_THREADS)
        widest = options.widest_merge(method, max_parts)
        least = min(max(check_integer("min_frequency", min_frequency, 0), 1), sys.maxsize)
        longest = (
            sys.maxsize if max_token_bytes is None else check_integer("max_token_bytes", max_token_bytes, 1)
        )

        start, banned = bases.starting_point(base, pattern)
        reader = self._with_specials(start, first)
        scanner = encoding_internals(reader).router.plan.scanner
        if method == "boundless" and not isinstance(scanner, str):
            raise UnsupportedError(f"the method boundless needs a known pattern, and {pattern!r} is not one")
        banned |= {token.text.encode() for token in encoding_internals(reader).vocabulary.added}
        self._limits = Limits(widest, least, longest, _MAX_WORDS if scanner == "superbpe" else None, banned)
        self._ledger = Ledger(reader, first)
        self._vocabulary = bases.across_words(start) if method == "superbpe" else start

        censuses = [Census(reader, trails=method == "boundless")]
        if method == "superbpe":
            censuses.append(Census(self._with_specials(self._vocabulary, first)))
        read(texts, censuses, self._threads, progress)
        self._words, trails = censuses[0].finish()
        if not len(self._words.counts):
            raise ValueError("the corpus is empty: it holds no text to learn from")
        self._order = Order(trails, censuses[0].counter.number_of) if trails else None
        # The corpus as SuperBPE's second pattern splits it. Its second stage learns from these, not words.
        self._phrases: Words | None = censuses[1].finish()[0] if method == "superbpe" else None
        self._runs = TokenRuns.encoded(self._words, start.model, self._threads)
        self._applied = 0  # the ledger's mark when `_runs` was last brought up to date

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Trainer cannot be pickled or copied: give its merges to a new one's apply_merges")

    @property
    def merges(self) -> list[tuple[bytes, ...]]:
        """The merges that were applied or learned, in order, as `apply_merges` takes them."""
        return self._ledger.merges()

    def apply_merges(self, merges: Iterable[Sequence[bytes]]) -> None:
        """Brings the corpus to the state after these merges, in one pass. Each new token gets the next id.

        A merge is a tuple of the tokens that it joins. One of whole words is `(left, b"", right)`.
        """
        self._ledger.extend(merges, self._limits.parts, self._method == "boundless")
        self._current()

    def train(self, vocab_size: int) -> Encoding:
        """Learns merges until there are `vocab_size` ids. A later call goes on from there.

        If the corpus runs out of pairs first, it warns, and the vocabulary is smaller.
        """
        return self._train(vocab_size)

    def _train(self, vocab_size: int) -> Encoding:
        ledger = self._ledger
        goal = options.goal(vocab_size, len(ledger.tokens), len(self._specials), self._transition)
        if self._vocabulary.model.characters:
            self._add_characters(goal)
        if self._phrases is not None:
            within = min(self._transition or 256 + int(_FIRST_STAGE * (goal - 256)), goal)
            self._learn(within, "merging within words")
            self._runs = TokenRuns.encoded(self._phrases, ledger.model(), self._threads, text=True)
            self._applied, self._phrases = ledger.mark, None
            self._limits = self._limits._replace(words=_MAX_WORDS)
        self._learn(goal, "merging")
        if len(ledger.tokens) < goal:
            limited = self._limits.min_frequency > 1 or self._limits.longest < sys.maxsize
            warnings.warn(
                f"the corpus ran out of pairs{' that the limits allow' * limited}, so the vocabulary has "
                f"{len(ledger.tokens) + len(self._specials)} ids, not {vocab_size}",
                stacklevel=3,
            )
        return self._with_specials(self._vocabulary._replace(model=ledger.model()), len(ledger.tokens))

    def _learn(self, goal: int, title: str) -> None:
        """The learner works on a copy of the corpus, so an interrupted call leaves nothing half done."""
        ledger = self._ledger
        if len(ledger.tokens) < goal:
            with step_bar(self._progress, title, goal - len(ledger.tokens), " merges") as advance:
                if self._order is None:
                    learn(ledger, self._current(), goal, self._limits, advance)
                else:
                    learn_boundless(ledger, self._current(), self._order, goal, self._limits, advance)

    def _current(self) -> TokenRuns:
        """The corpus as ids, after all the merges so far."""
        ledger = self._ledger
        self._runs, self._applied = self._runs.replayed(ledger.rows(self._applied)), ledger.mark
        return self._runs

    def _add_characters(self, goal: int) -> None:
        """A character that is spelt in fallback bytes can take no part in merges until it has a token."""
        ledger, limits = self._ledger, self._limits
        missing = bases.missing_characters(self._words, ledger.ids, limits.min_frequency)
        allowed = [token for token in missing if len(token) <= limits.longest and token not in limits.banned]
        for token in allowed[: goal - len(ledger.tokens)]:
            ledger.add((), token)
        runs = TokenRuns.encoded(self._words, ledger.model(), self._threads)
        self._runs, self._applied = runs, ledger.mark

    def _with_specials(self, vocabulary: Vocabulary, first_id: int) -> Encoding:
        return from_vocabulary(bases.with_specials(vocabulary, self._specials, first_id))
