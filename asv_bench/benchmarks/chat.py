"""From messages to packed batches, and the turns of a trajectory."""

import json
import random
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import fastbpe
from tests.support import chat_templates
from tests.support.chat_templates import SMOLLM2, assistant, user

from .common import english, touch_memory


def conversations(count):
    """One to four exchanges, of about 200 and 800 characters. No text is used twice."""
    text, rng, done, made = "".join(english()), random.Random(0), 0, []
    for _ in range(count):
        messages = []
        for role, size in [(user, 200), (assistant, 800)] * rng.randint(1, 4):
            length = rng.randint(size // 4, size * 7 // 4)
            messages.append(role(text[done : done + length].strip()))
            done += length
        made.append(messages)
    assert done < len(text)
    return made


def cpu_seconds(call):
    start = time.process_time()
    call()
    return time.process_time() - start


class Packing:
    """Each round has a new Chat and a new tokenizer, so nothing has seen the text. The target is 10 times."""

    params = (["smollm2", "llama3_1", "qwen3"],)
    param_names = ("template",)
    timeout = 300

    def setup(self, template):
        self.folder, self.conversations = TemporaryDirectory(), conversations(2000)
        self.path = Path(self.folder.name, "chats.jsonl")
        self.path.write_text("".join(f"{json.dumps({'messages': m})}\n" for m in self.conversations))

    def teardown(self, template):
        self.folder.cleanup()

    def ours(self, template, source):
        chat = fastbpe.Chat(SMOLLM2, template=chat_templates.template(template))
        options = {"batch_size": 8, "seq_len": 4096, "labels": "unshifted", "prefetch": 0, "num_threads": 1}
        packer = fastbpe.Packer(source, encoding=chat, drop_last=False, **options)
        touch_memory()
        seconds = cpu_seconds(lambda: sum(1 for _ in packer))
        assert packer.stats["documents"] == len(self.conversations)
        return seconds

    def theirs(self, template):
        """In one call, and with nothing packed. It needs a template with marks."""
        from transformers import AutoTokenizer

        apply = AutoTokenizer.from_pretrained(SMOLLM2).apply_chat_template
        options = {
            "chat_template": chat_templates.marked_template(template),
            "return_assistant_tokens_mask": True,
        }
        apply(self.conversations[0], **options)  # compiles the template
        touch_memory()
        return cpu_seconds(lambda: apply(self.conversations, **options))

    def track_microseconds_from_a_file(self, template):
        """For each conversation, with the parsing of its JSON."""
        seconds = min(self.ours(template, fastbpe.Corpus(self.path)) for _ in range(3))
        return 1e6 * seconds / len(self.conversations)

    track_microseconds_from_a_file.unit = "us"

    def track_times_transformers(self, template):
        """Both from messages in memory, in CPU time, and in turns so that noise hits them alike."""
        rounds = [(self.theirs(template), self.ours(template, self.conversations)) for _ in range(4)]
        theirs, ours = zip(*rounds, strict=True)
        return min(theirs) / min(ours)

    track_times_transformers.unit = "ratio"


class Turn:
    """Adds a reply of 200 ids and a question to a fork, and reads the next prompt."""

    params = (["smollm2", "qwen3"], [2, 128])
    param_names = ("template", "turns")

    def setup(self, template, turns):
        chat = fastbpe.Chat(SMOLLM2, template=chat_templates.template(template))
        self.question, answer = conversations(1)[0][:2]
        self.reply = [*(chat.encoding.encode(answer["content"]) * 9)[:199], chat.encoding.eos_id]
        self.trajectory = chat.trajectory([self.question])
        for _ in range(turns):
            self.trajectory = self.time_turn(template, turns)

    def time_turn(self, template, turns):
        trajectory = self.trajectory.fork()
        trajectory.add_reply(self.reply)
        trajectory.add_messages([self.question])
        assert len(trajectory.ids)
        return trajectory
