"""The engine around the kernel: input forms, threads and errors."""

import os
import random
import re
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest

from fastbpe._core import dispatch
from fastbpe._core.kernel_stages import KernelStages
from fastbpe._core.rules import Rules
from fastbpe._core.texts import Texts
from fastbpe._encoding.inputs import as_texts
from fastbpe._util import threads
from fastbpe._vocabulary.model import AddedToken, Model, TokenBytes
from tests.support import samples, vocabularies
from tests.support.engines import PLAIN, build, real


def test_utf8_is_judged_as_python_does(kernel):
    rng, engine, refused = random.Random(0), build(), 0
    odd = [bytes([b]) for b in b"\x80\x8f\x90\x9f\xa0\xbf\xc0\xc1\xc2\xdf\xe0\xed\xef\xf0\xf4\xf5\xffa"]
    whole = [c.encode() for c in "\x80\u07ff\u0800\ud7ff\ue000\uffff\U00010000\U0010ffff"]
    for _ in range(20_000):
        data = b"x" * rng.randrange(58, 66) + b"".join(
            rng.choices(rng.choice((odd, whole + odd[:3])), k=rng.randint(1, 4))
        )
        try:
            data.decode()
        except UnicodeDecodeError as error:
            refused += 1
            with pytest.raises(ValueError, match=f"not valid UTF-8 at byte offset {error.start}:"):
                engine.encode_list(data, PLAIN)
        else:
            assert bytes(engine.encode_list(data, PLAIN)) == data
    assert 1000 < refused < 19_000


@pytest.mark.parametrize("alphabet", ["aé\xff", "a\x7f\x80\u07ff\u0800\uffff", "aя中😀\U0010ffff"])
def test_every_form_of_str_is_transcoded(kernel, alphabet):
    rng, engine = random.Random(alphabet), build()
    for size in range(100):
        text = "".join(rng.choices(alphabet, [rng.random() ** 4 for _ in alphabet], k=size)) + alphabet[-1]
        size_before = sys.getsizeof(text)
        assert bytes(engine.encode_list(text, PLAIN)) == text.encode()
        assert sys.getsizeof(text) == size_before


@pytest.mark.parametrize("threads", [1, 2, 7])
def test_the_first_bad_document_is_named(threads):
    texts = [b"fine " * 5000] * 100
    texts[41], texts[60] = b"fine " * 90_000 + b"\xe4\xb8", b"\xff"
    with pytest.raises(ValueError, match="document 41 is not valid UTF-8 at byte offset 450000"):
        real("gpt2").encode_flat(Texts(texts), PLAIN, threads)


@pytest.mark.parametrize("name", ["gpt2", "cl100k_base", "o200k_base"])
def test_one_huge_document_on_many_threads(name):
    rng = random.Random(name)
    text = "".join(samples.multilingual() + [samples.tricky_text(rng) for _ in range(8000)])
    expected = vocabularies.tiktoken_oracle(name).encode_ordinary(text)
    assert real(name).encode_list(text, PLAIN) == expected
    assert real(name).encode_array(text.encode(), PLAIN, 5).tolist() == expected
    assert real(name).count(text, PLAIN) == len(expected)
    for limit in (0, 1, 5000, len(expected) - 1, len(expected)):
        assert real(name).count(text, PLAIN, limit) == min(len(expected), limit + 1)


@pytest.mark.parametrize("prefix", ["never", "always", "missing", "first"])
def test_cuts_never_change_added_tokens_or_prefixes(prefix):
    """A text cut into windows and tasks, against its stretches encoded one by one."""
    rng, engine = random.Random(prefix), real("gpt2")
    tokens = [
        AddedToken("<a b>", 60000),
        AddedToken("ab", 60001, rstrip=True),
        AddedToken("1c", 60002, single_word=True),
        AddedToken("e!", 60003, lstrip=True, normalized=True),
        AddedToken("d", 60004),
    ]
    rules = Rules(tokens, prefix=prefix)
    data = "".join(rng.choices(["<a b>", "ab", "1c", "e!", "d", " ", " ", "x", "1", "é"], k=200_000)).encode()
    first, later = Rules(prefix=prefix), Rules(prefix="never" if prefix == "first" else prefix)
    expected, done = [], 0
    for start, end, token in [*rules.find(data), (len(data), len(data), 0)]:
        expected += [*engine.encode_list(data[done:start], later if done else first), token]
        done = end
    assert engine.encode_array(data, rules, 3).tolist() == expected[:-1]


@pytest.mark.parametrize("seed", range(40))
def test_the_leftmost_then_longest_added_token_is_found(seed):
    """Tokens that share long beginnings, in texts that follow them for a while and may end inside one."""
    rng, texts = random.Random(seed), {"a"} if seed % 4 == 0 else set()
    for _ in range(rng.randint(1, 30)):
        stem = rng.choice(["", *sorted(texts)])[: rng.randint(0, 50)]
        texts.add(stem + "".join(rng.choices("aaab\0é", k=rng.choice([1, 2, 14, 15, 16, 17, 33]))))
    longest_first = sorted(texts, key=lambda text: (-len(text), text))
    rules = Rules([AddedToken(text, i) for i, text in enumerate(longest_first)])
    pattern = re.compile(b"|".join(b"(%s)" % re.escape(text.encode()) for text in longest_first))
    for _ in range(50):
        parts = rng.choices(longest_first, k=rng.randint(1, 6))
        data = "".join(part[: rng.randint(1, 2 * len(part))] for part in parts).encode()
        assert rules.find(data) == [(*match.span(), match.lastindex - 1) for match in pattern.finditer(data)]


@pytest.mark.parametrize("longest", [2, 3, 24, 64, 65])
def test_runs_of_spaces_equal_tokens_that_are_cut_out(kernel, longest):
    rng, engine = random.Random(longest), real("gpt2")
    runs = [AddedToken(" " * size, 60_000 + size, normalized=True) for size in range(2, longest + 1)]
    others = [AddedToken("the", 70_000, normalized=True), AddedToken("12", 70_001, lstrip=True)]
    rules = Rules([*runs, *others])
    for _ in range(300):
        parts = [samples.tricky_text(rng, 3) + " " * rng.choice((2, 3, 4, 25, 65, 130)) for _ in range(8)]
        data = "".join(parts).encode() + b"'re" * rng.randrange(2)
        expected, done = [], 0
        for start, end, token in rules.find(data):
            expected += [*engine.encode_list(data[done:start], PLAIN), token]
            done = end
        assert engine.encode_list(data, rules) == expected + engine.encode_list(data[done:], PLAIN), data


@pytest.mark.parametrize("threads", [1, 4])
def test_frames_and_empty_documents_keep_their_place(threads):
    rng = random.Random(0)
    texts = rng.choices(["", "", "a", "hello world", "word " * 40_000], [50, 50, 50, 50, 0.1], k=30_000)
    ids, offsets = real("gpt2").encode_flat(Texts(texts), PLAIN, threads, (7, 2**32 - 1), (9,))
    each = {text: [7, 2**32 - 1, *real("gpt2").encode_list(text, PLAIN), 9] for text in set(texts)}
    assert ids.tolist() == [token for text in texts for token in each[text]]
    assert np.diff(offsets).tolist() == [len(each[text]) for text in texts]


def test_arrow_arrays_are_read_where_they_lie():
    texts = ["skipped", "", "héllo", "中文"]
    expected = real("gpt2").encode_flat(Texts(texts[1:]), PLAIN)
    for array in (
        pa.array(texts)[1:],
        pa.array(texts, pa.large_string())[1:],
        pa.array(texts, pa.string_view())[1:],
        pa.array(texts[1:]).dictionary_encode(),
        pa.chunked_array([texts[1:2], [], texts[2:]], pa.string()),
    ):
        for found, wanted in zip(real("gpt2").encode_flat(as_texts(array), PLAIN), expected, strict=True):
            assert np.array_equal(found, wanted)
    with pytest.raises(ValueError, match="document 2 is null"):
        as_texts(pa.chunked_array([["a"], ["b", None]]))
    with pytest.raises(TypeError, match="not of int64"):
        as_texts(pa.array([1]))


def test_wrong_types_and_sizes():
    with pytest.raises(TypeError, match="document 1: expected str or UTF-8 bytes, not NoneType"):
        Texts(["a", None])
    with pytest.raises(TypeError, match="not one str"):
        as_texts("a")
    with pytest.raises(TypeError, match="not ndarray"):
        real("gpt2").encode_list(np.arange(3), PLAIN)
    with pytest.raises(ValueError, match="document 1 spans bytes 2 to 9 of 3"):
        Texts().add_buffer(b"abc", np.array([0, 2, 9]))
    with pytest.raises(ValueError, match="cache_bytes must not be negative"):
        build(cache_bytes=-1)


@pytest.mark.parametrize("name", [*dispatch.supported_kernels(), "mmx"])
def test_the_variable_forces_a_kernel(name):
    command = [sys.executable, "-c", "import fastbpe; print(fastbpe.kernel())"]
    done = subprocess.run(command, env={**os.environ, "FASTBPE_KERNEL": name}, capture_output=True, text=True)
    if name == "mmx":
        assert "FASTBPE_KERNEL is 'mmx', but this CPU runs only" in done.stderr
    else:
        assert done.stdout.strip() == name


def test_cgroup_quotas_of_both_versions(tmp_path):
    files = {
        "membership": "4:cpu,cpuacct:/job\n3:memory:/job\n0::/pod/box\n",
        "cpu,cpuacct/job/cpu.cfs_quota_us": "250000\n",
        "cpu,cpuacct/job/cpu.cfs_period_us": "100000\n",
        "cpu,cpuacct/cpu.cfs_quota_us": "-1\n",
        "cpu,cpuacct/cpu.cfs_period_us": "100000\n",
        "pod/cpu.max": "400000 100000\n",
        "pod/box/cpu.max": "max 100000\n",
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    assert list(threads._quotas(str(tmp_path / "membership"), str(tmp_path))) == [3, 4]


def test_the_benchmarked_stages_do_the_whole_work():
    text = "".join(samples.multilingual()[:20])
    stages = KernelStages(Model(TokenBytes.from_ids(vocabularies.ranks("gpt2"))), "gpt2", text)
    assert stages.probe() == stages.probe() == stages.merge() == real("gpt2").count(text, PLAIN)


def test_the_ids_of_a_middling_call_outlive_the_next():
    engine = real("gpt2")
    first = engine.encode_array(" one" * 100_000, PLAIN)
    second = engine.encode_array(" two" * 100_000, PLAIN)
    assert (set(first.tolist()), set(second.tolist())) == ({530}, {734})
