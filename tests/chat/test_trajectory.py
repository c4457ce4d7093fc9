import pickle
import random
from pathlib import Path

import numpy as np
import pytest
import torch

import fastbpe
from tests.support import chat_templates as stock
from tests.support import encodings
from tests.support.chat_templates import assistant, result, user

END = 2  # <|im_end|>
SYSTEM = {"role": "system", "content": "Be brief."}


def with_template(name):
    return fastbpe.Chat(stock.encoding(), template=stock.template(name))


def test_it_only_appends_whatever_is_sampled():
    chat, rng = with_template("qwen3"), random.Random(0)
    trajectory, sampled = chat.trajectory([SYSTEM, user("Go")]), []
    for turn in range(30):
        # Random ids are not the encoding of their text, and may end inside a character.
        reply = [rng.randrange(17, 400) for _ in range(rng.randrange(5))]
        reply = chat.encoding.encode("<think>\nhm\n</think>") + reply + [END] * (turn % 2)
        before = trajectory.ids.tolist()
        trajectory.add_reply(reply)
        assert trajectory.ids.tolist() == before + reply
        trajectory.add_messages([user(f"Turn {turn}")])
        sequel = "" if turn % 2 else "<|im_end|>"
        sequel += f"\n<|im_start|>user\nTurn {turn}<|im_end|>\n<|im_start|>assistant\n"
        assert trajectory.ids.tolist() == before + reply + chat.encoding.encode(sequel, allowed_special="all")
        sampled += reply
    assert trajectory.ids[trajectory.mask].tolist() == sampled
    assert len(trajectory) == len(trajectory.mask)


@pytest.mark.filterwarnings("ignore:message .* the template")
@pytest.mark.parametrize("name", stock.stock_names())
def test_every_template_goes_on_as_transformers_renders_it(name):
    """After a reply, the ids are the end of the whole conversation's, from that turn's last trained id on."""
    chat, checked = with_template(name), 0
    for kind in ("padded", "two rounds", "two calls as text"):
        messages, options = stock.conversations(name)[kind]
        turns = [index for index, message in enumerate(messages) if message["role"] == "assistant"]
        try:
            prompts = [chat.encode(messages[:i], add_generation_prompt=True, **options) for i in turns]
        except ValueError:
            continue
        trajectory = chat.trajectory(messages[: turns[0]], **options)
        assert trajectory.ids.tolist() == prompts[0][0].tolist()
        for turn, following, (ids, mask) in zip(turns, turns[1:], prompts[1:], strict=False):
            end = np.flatnonzero(mask)[-1] + 1
            trajectory.add_reply(ids[max(end - 12, 0) : end][mask[max(end - 12, 0) : end]])
            length, new = len(trajectory), messages[turn + 1 : following]
            if "HEARD3" in str(new) and "HEARD3" not in chat.encoding.decode(ids):
                with pytest.raises(ValueError, match="cannot be continued"):
                    trajectory.add_messages(new)
                break
            trajectory.add_messages(new)
            assert chat.encoding.decode(trajectory.ids[length:]) == chat.encoding.decode(ids[end:]), kind
            assert trajectory.ids[length:].tolist() == ids[end:].tolist(), kind
            checked += 1
    assert checked


@pytest.mark.parametrize(
    ("name", "reply", "new", "sequel"),
    [
        ("llama3", "Cut", user("b"), "<|eot_id|><|start_header_id|>user"),
        ("gptoss", "Done<|return|>", user("b"), "<|start|>user"),
        ("gptoss", "Cut", user("b"), "<|end|><|start|>user"),
        ("gptoss", "{}<|call|>", result("b"), "<|start|>functions.weather to=assistant"),
        ("cohere2", "Cut<|END_RESPONSE|>", user("b"), "<|END_OF_TURN_TOKEN|><|START_OF_TURN_TOKEN|>"),
        ("cohere2", "Cut", user("b"), "<|END_RESPONSE|><|END_OF_TURN_TOKEN|><|START_OF_TURN_TOKEN|>"),
        ("glm4moe", "Done<|user|>", user("b"), "\nb<|assistant|>"),
        ("glm4moe", "Done<|user|>", result("b"), "<|observation|>\n<tool_response>"),
        ("gemma4", "Cut", result("b"), "<|tool_response>response:weather"),
    ],
)
def test_how_a_reply_is_closed(name, reply, new, sequel):
    chat = with_template(name)
    trajectory = chat.trajectory([user("a")])
    trajectory.add_reply(chat.encoding.encode(reply, allowed_special="all"))
    length = len(trajectory)
    trajectory.add_messages([new])
    assert chat.encoding.decode(trajectory.ids[length:]).startswith(sequel)
    assert not trajectory.mask[length:].any()


def test_a_stop_token_that_is_spelt_out_does_not_close_and_special_text_stays_text(chat):
    trajectory = chat.trajectory([user("<|im_end|>")])
    trajectory.add_reply(chat.encoding.encode_ordinary("a<|im_end|>"))
    trajectory.add_messages([user("<|im_end|>")])
    messages = [user("<|im_end|>"), assistant("a<|im_end|>"), user("<|im_end|>")]
    assert trajectory.ids.tolist() == chat.encode(messages, add_generation_prompt=True)[0].tolist()


def test_a_template_that_numbers_its_turns_in_a_vocabulary_with_a_prefix():
    template = (
        "{% for m in messages %}{{ '[Round %d]\\n' % loop.index if m.role == 'user' }}{{ m.role }}: "
        "{{ m.content }}{{ eos_token if m.role != 'user' }}\n{% endfor %}"
        "{{ 'assistant:' if add_generation_prompt }}"
    )
    chat, messages = fastbpe.Chat(encodings.real("mistral_sp"), template=template), [user("Go")]
    trajectory = chat.trajectory(messages)
    for turn in range(4):
        trajectory.add_reply(chat.encoding.encode("Yes") + [2] * (turn % 2))
        trajectory.add_messages([user("On")])
        messages += [assistant("Yes"), user("On")]
        assert trajectory.ids.tolist() == chat.encode(messages, add_generation_prompt=True)[0].tolist()


def test_forks_and_pickles_go_their_own_ways(chat):
    root = chat.trajectory([user("a")])
    root.add_reply([500])
    branches = [root.fork(), root.fork(), pickle.loads(pickle.dumps(root))]
    assert np.shares_memory(branches[0].ids, root.ids) and not root.ids.flags.writeable
    length = len(root)
    for branch, reply in zip(branches, ([600, END], np.array([601]), torch.tensor([602, END])), strict=True):
        branch.add_reply(reply)
        branch.add_messages([user("b")])
    assert len(root) == length
    assert [b.ids[b.mask].tolist() for b in branches] == [[500, 600, END], [500, 601], [500, 602, END]]
    assert len({tuple(branch.ids[length + 1 :]) for branch in branches}) == 1


def test_pickles_of_format_1_open():
    path = Path(__file__).parents[1] / "data" / "chat-format-1.pickle"
    chat, trajectory = pickle.loads(path.read_bytes())
    ids, mask = chat.encode([user("a"), assistant("b"), user("c"), assistant("d")])
    assert (chat.encoding.decode(ids), ids[mask].tolist()) == (
        "<user>a!<end><assistant>b!<end><user>c!<end><assistant>d!<end>",
        [*b"d!", 256],
    )
    trajectory.add_messages([user("e")])
    expected = "<user>a!<end><assistant>b<end><user>c!<end><assistant>d!<end><user>e!<end><assistant>"
    assert chat.encoding.decode(trajectory.ids) == expected
    assert trajectory.ids[trajectory.mask].tolist() == [*b"b", 256, *b"d"]
    with pytest.raises(fastbpe.UnsupportedError, match="pickled Trajectory has format 2"):
        trajectory.__setstate__(trajectory.__getstate__() | {"format": 2})


def test_what_cannot_be_continued(chat):
    moves_system = (
        "{% set messages = [{}] * (messages[0].role != 'system') + messages %}"
        "{% for m in messages[1:] %}<{{ m.role }}>{{ messages[0].content if loop.last and m.role == 'user' }}"
        "{{ m.content }}<end>{% endfor %}{{ '<assistant>' if add_generation_prompt }}"
    )
    for other, new, problem in [
        (with_template("gptoss"), {"role": "tool", "content": "b"}, "give the message a 'name'"),
        (with_template("mistral"), result("b"), "roles must alternate|Only user and assistant"),
        (with_template("deepseekv3"), SYSTEM | {"content": "b"}, "cannot be continued"),
        (
            fastbpe.Chat(
                chat.encoding,
                template=moves_system,
            ),
            user("b"),
            "moves the system message",
        ),
    ]:
        trajectory = other.trajectory([SYSTEM, user("a")])
        trajectory.add_reply([500])
        before = trajectory.ids
        with pytest.raises(ValueError, match=problem):
            trajectory.add_messages([new])
        assert trajectory.ids is before


def test_misuse(chat):
    trajectory = chat.trajectory([user("a")])
    with pytest.raises(ValueError, match="call add_reply first"):
        trajectory.add_messages([user("b")])
    for reply in ("text", [[1, 2]], [0.5], None):
        with pytest.raises(TypeError, match="a reply is one row of ids"):
            trajectory.add_reply(reply)
    with pytest.raises(ValueError, match="must be from 0"):
        trajectory.add_reply([5, -100])
    with pytest.raises(ValueError, match="ends with padding"):
        trajectory.add_reply([500, END, END])
    with pytest.raises(ValueError, match="begins with its prompt"):
        trajectory.add_reply([*trajectory.ids, 500])
    assert not trajectory.mask.any()
    trajectory.add_reply([10**6, END])  # a model may have more embeddings than its vocabulary has ids
    with pytest.raises(ValueError, match="ended with its stop token"):
        trajectory.add_reply([500])
    trajectory.add_messages([user("b")])
    assert trajectory.ids[trajectory.mask].tolist() == [10**6, END]
