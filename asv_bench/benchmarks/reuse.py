"""Ids that are kept after filtering, prompts that continue earlier ones, and remembered replies."""

import copy
import itertools
import random
import statistics
import time
import tracemalloc
from dataclasses import dataclass

import fastbpe
from tests.support import samples, vocabularies

START, END = "<|im_start|>", "<|im_end|>"


def chat_encoding(name):
    if name == "o200k_base":
        return fastbpe.load(vocabularies.path(name), special_tokens={START: 200264, END: 200265})
    return fastbpe.load(vocabularies.path(name))


def passages(enc, documents, tokens, count):
    """Texts of about `tokens` ids each, numbered so that no two are the same."""
    chunks = itertools.cycle(enc.split("".join(documents), tokens - 3))
    return [f"{i}. {chunk}" for i, chunk in zip(range(count), chunks, strict=False)]


@dataclass
class Sample(fastbpe.KeepsIds):
    prompt: str


class FilterOnce:
    """10,000 prompts of about 220 ids are filtered by length, and then each is prepared as a list of ids."""

    timeout = 300
    MAX_LENGTH = 256

    def setup(self):
        self.enc = chat_encoding("o200k_base")
        self.texts = passages(self.enc, samples.english() + samples.code("*.py"), 220, 10_000)

    def time_filter_and_prepare(self):
        for kept in fastbpe.filter_by_length(self.enc, self.texts, self.MAX_LENGTH):
            kept.ids.tolist()

    def time_through_samples(self):
        enc, texts = self.enc, self.texts
        for kept in fastbpe.filter_by_length(enc, texts, self.MAX_LENGTH):
            sample = Sample(texts[kept.index])
            sample.keep_ids(enc, sample.prompt, kept.ids)
            sample.ids_for(enc, sample.prompt).tolist()

    def _ratio_to_tiktoken(self, ours):
        encode = vocabularies.tiktoken_oracle("o200k_base").encode_ordinary

        def twice():
            for text in [text for text in self.texts if len(encode(text)) <= self.MAX_LENGTH]:
                encode(text)

        return seconds(twice) / statistics.median(seconds(ours) for _ in range(3))

    def track_times_faster_than_tiktoken_twice(self):
        return self._ratio_to_tiktoken(self.time_filter_and_prepare)

    def track_times_faster_through_samples(self):
        return self._ratio_to_tiktoken(self.time_through_samples)

    def track_words_encoded_again(self):
        siblings = []
        for kept in fastbpe.filter_by_length(self.enc, self.texts, self.MAX_LENGTH):
            sample = Sample(self.texts[kept.index])
            sample.keep_ids(self.enc, sample.prompt, kept.ids)
            siblings += copy.deepcopy(sample), copy.deepcopy(sample)
        before = sum(self.enc.cache_info()[:2])
        for sibling in siblings:
            sibling.ids_for(self.enc, sibling.prompt).tolist()
        return sum(self.enc.cache_info()[:2]) - before

    def track_bytes_a_prompt_beyond_four_an_id(self):
        tracemalloc.start()
        kept = fastbpe.filter_by_length(self.enc, self.texts, self.MAX_LENGTH)
        held = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        return (held - 4 * sum(len(item.ids) for item in kept)) / len(kept)

    track_times_faster_than_tiktoken_twice.unit = track_times_faster_through_samples.unit = "ratio"
    track_words_encoded_again.unit = "words"
    track_bytes_a_prompt_beyond_four_an_id.unit = "bytes"


class GrowingConversation:
    """A conversation that has grown to 100,000 tokens goes on growing by 200 a turn. Figures are medians."""

    params = (["o200k_base", "mistral_sp"], ["english", "english with an emoji", "code", "multilingual"])
    param_names = ["vocabulary", "text"]  # noqa: RUF012
    timeout = 300
    TURNS = 50

    def setup(self, vocabulary, text):
        self.enc = enc = chat_encoding(vocabulary)
        start, end = (START, END) if vocabulary == "o200k_base" else ("<s>", "</s>")
        messages = passages(enc, getattr(samples, text.split()[0])(), 195, 500 + self.TURNS)
        self.turns = [f"{start}user\n{message}{end}\n" for message in messages]
        self.prompts = fastbpe.PromptEncoder(enc)
        self.text = "😀" if "emoji" in text else ""  # Python then spends four bytes on every character
        for turn in self.turns[:500]:
            self.text += turn
            self.prompts.encode_to_numpy(self.text, allowed_special="all")
        enc.encode_to_numpy(self.text + "".join(self.turns[500:]), allowed_special="all")

    def _a_turn(self, encoder):
        texts = itertools.accumulate(self.turns[500:], initial=self.text)
        next(texts)
        return statistics.median(seconds(encoder.encode_to_numpy, t, allowed_special="all") for t in texts)

    def track_turn(self, vocabulary, text):
        return self._a_turn(self.prompts)

    def track_times_faster_than_fresh(self, vocabulary, text):
        return self._a_turn(self.enc) / self._a_turn(self.prompts)

    track_turn.unit = "seconds"
    track_times_faster_than_fresh.unit = "ratio"


class ShortConversation:
    """The turns of a chat at about 15,000 tokens, against a fresh encode with a warm cache."""

    params = ([False, True], [False, True])
    param_names = ["segments", "remember_reply"]  # noqa: RUF012

    def setup(self, segments, remember_reply):
        self.enc = chat_encoding("o200k_base")
        self.messages = passages(self.enc, samples.english(), 195, 82)

    def track_times_faster_than_fresh(self, segments, remember_reply):
        enc, ratios = self.enc, []
        for _ in range(5):
            prompts, chat = fastbpe.PromptEncoder(enc), []
            for turn, (question, reply) in enumerate(
                zip(self.messages[::2], self.messages[1::2], strict=True)
            ):
                chat += (f"{START}user\n", True), (question, False), (f"{END}\n{START}assistant\n", True)
                text = "".join(part for part, _ in chat)
                start = time.perf_counter()
                ids = prompts.encode_to_numpy(chat if segments else text, allowed_special="all")
                ours = time.perf_counter() - start
                if turn >= 33:
                    ratios.append(seconds(enc.encode_to_numpy, text, allowed_special="all") / ours)
                if remember_reply:
                    prompts.remember_reply(ids, enc.encode(reply + END, allowed_special="all"))
                chat += (reply, False), (f"{END}\n", True)
        return statistics.median(ratios)

    track_times_faster_than_fresh.unit = "ratio"


class ManyReplies:
    """Each reply to one prompt is remembered, and then continued. The time should grow as their number."""

    params = (1000, 8000)
    param_names = ["replies"]  # noqa: RUF012

    def setup(self, replies):
        self.enc = chat_encoding("o200k_base")
        self.replies = {text: self.enc.encode(text) for text in (f" It is {i}." for i in range(replies))}

    def time_remember_and_continue(self, replies):
        prompts = fastbpe.PromptEncoder(self.enc)
        asked = prompts.encode_to_numpy("Bot:")
        for text, ids in self.replies.items():
            prompts.remember_reply(asked, ids)
            prompts.encode_to_numpy(f"Bot:{text}\nUser:")


class ManySpecialTokens:
    def setup(self):
        specials = {f"<|code_{i}|>": 60_000 + i for i in range(100_000)}
        self.enc = fastbpe.load(vocabularies.path("gpt2"), special_tokens=specials)

    def time_first_segmented_prompt(self):
        segments = [("<|code_1|>", True), ("<|code_2|>", False)]
        fastbpe.PromptEncoder(self.enc).encode(segments, allowed_special="all")


class PrefixCache:
    """A simulated engine holds each prompt and reply, and must read whatever follows the first other id.

    Its model writes one token in twenty as two that BPE would have merged.
    """

    params = (["o200k_base", "mistral_sp"], [False, True])
    param_names = ["vocabulary", "remember_reply"]  # noqa: RUF012

    def setup(self, vocabulary, remember_reply):
        self.enc = chat_encoding(vocabulary)

    def track_reply_tokens_read_again(self, vocabulary, remember_reply):
        enc, rng, prompts = self.enc, random.Random(0), fastbpe.PromptEncoder(self.enc)
        end = END if vocabulary == "o200k_base" else "</s>"
        text, cached, reply, again = "", [], [], 0
        for turn, answer in enumerate(passages(enc, samples.english(), 200, 100)):
            text += f"User: question {turn}{end}Assistant:"
            ids = prompts.encode(text, allowed_special="all")
            same = next((i for i, token in enumerate(cached) if ids[i : i + 1] != [token]), len(cached))
            again += min(len(cached) - same, len(reply))
            reply = [piece for token in enc.encode(answer) for piece in self._as_written(rng, token)]
            if remember_reply:
                prompts.remember_reply(ids, reply)
            cached = ids + reply
            text += b"".join(enc.decode_tokens_bytes(reply)).decode() + end
        return again

    track_reply_tokens_read_again.unit = "tokens"

    def _as_written(self, rng, token):
        data = self.enc.decode_single_token_bytes(token)
        if len(data) > 1 and rng.random() < 0.05:
            cut = rng.randrange(1, len(data))
            try:
                return [self.enc.encode_single_token(data[:cut]), self.enc.encode_single_token(data[cut:])]
            except KeyError:
                pass
        return [token]


def seconds(function, *args, **options):
    start = time.perf_counter()
    function(*args, **options)
    return time.perf_counter() - start
