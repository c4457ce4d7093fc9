"""An Encoding across threads, forks and pickles, and the limits on its threads and its cache."""

import contextlib
import copy
import multiprocessing
import os
import pickle
import random
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import fastbpe
from fastbpe._util import threads
from tests import generated, samples, vocabularies
from tests.encodings import from_bytes, real, small

FROZEN = Path(__file__).parent / "data" / "encoding-format-1.pickle"


def exercise(encoding, text):
    """Uses each part of an Encoding that is built on first use."""
    ids, spans = encoding.encode_with_offsets(text, allowed_special="all")
    flat = encoding.encode_flat([text, "e\u0301" + text] * 8, num_threads=2)
    plain = encoding.encode(text, disallowed_special=())
    return ids, spans.tolist(), flat.ids.tolist(), plain, encoding.decode(ids), encoding.truncate(text, 9)


@pytest.mark.parametrize("make", [lambda: real("pythia"), lambda: small(b"th", pattern=r"\w+|\W")])
def test_threads_share_a_fresh_encoding(make):
    texts = samples.english()[:12] + samples.chinese()[:4]
    expected, shared = [exercise(make(), text) for text in texts], copy.deepcopy(make())
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda text: exercise(shared, text), texts)) == expected


@contextlib.contextmanager
def busy(work):
    """Keeps another thread at work."""
    stop = threading.Event()

    def repeat():
        while not stop.is_set():
            work()

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_while_the_parent_is_encoding():
    encoding, texts = real("pythia"), samples.english()
    expected = exercise(encoding, texts[0]), encoding.encode_flat(texts).ids.tolist()

    def in_child():
        found = exercise(encoding, texts[0]), encoding.encode_flat(texts, num_threads=2).ids.tolist()
        os._exit(0 if found == expected else 1)

    with busy(lambda: encoding.encode_flat(texts * 4, num_threads=2)):
        for _ in range(5):
            child = multiprocessing.get_context("fork").Process(target=in_child, daemon=True)
            child.start()
            child.join(300)
            assert child.exitcode == 0


@pytest.mark.parametrize("name", ["cl100k_base", "modernbert", "mistral_sp"])
def test_a_pickle_gives_the_same_encoding(name):
    encoding, text = real(name), samples.multilingual()[0] + "  [MASK]<s><|endoftext|>"
    twin = pickle.loads(pickle.dumps(encoding))
    assert exercise(twin, text) == exercise(encoding, text)
    for attribute in ("name", "n_vocab", "bos_id", "eos_id", "path", "special_tokens_set", "_fingerprint"):
        assert getattr(twin, attribute) == getattr(encoding, attribute)


def test_pickles_keep_every_kind_of_step():
    rng = random.Random(9)
    for _ in range(30):
        encoding, text = from_bytes(generated.tokenizer_json(rng).encode()), generated.text(rng)
        assert exercise(pickle.loads(pickle.dumps(encoding)), text) == exercise(encoding, text)


def test_a_frozen_pickle_and_its_fingerprint():
    encoding = pickle.loads(FROZEN.read_bytes())
    ids = encoding.encode("ａb abb7 <s>", allowed_special="all", add_special_tokens=True)
    assert (ids, encoding.decode(ids[1:])) == ([6, 5, 1, 2, 3, 3, 0, 6], "ab abb?<s>")
    assert encoding._fingerprint == "efca2ac5b789f7d948001823f007a9380dfb99f5bde1594fd150130f55867897"
    assert b"_encoding" not in pickle.dumps(encoding)  # our modules may move


def test_a_pickle_of_a_later_format_is_refused():
    with pytest.raises(fastbpe.UnsupportedError, match="format 2"):
        small().__setstate__(small().__getstate__() | {"format": 2})


def test_the_fingerprint_follows_the_ids_and_not_the_name():
    base = small(b"ab", specials={"<a>": 300, "<b>": 301})
    renamed = fastbpe.Encoding._from_vocabulary(base._vocabulary._replace(name="other"))
    assert (
        base._fingerprint
        == renamed._fingerprint
        == small(b"ab", specials={"<b>": 301, "<a>": 300})._fingerprint
    )
    others = [
        small(b"ab"),
        small(b"ba"),
        small(b"ab", pattern="."),
        small(b"ab", specials={"<a>": 301, "<b>": 300}),
    ]
    assert len({encoding._fingerprint for encoding in [base, *others]}) == 5


def test_default_threads_follow_the_affinity_and_are_one_in_a_loaders_worker(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 2, 4}, raising=False)
    for quotas, threads in [([], 3), ([8, 2], 2)]:
        monkeypatch.setattr(threads, "_quotas", lambda *_, quotas=quotas: quotas)
        assert threads.default_threads() == threads
    monkeypatch.setitem(sys.modules, "torch.utils.data", SimpleNamespace(get_worker_info=object))
    assert threads.default_threads() == 1


@pytest.mark.parametrize(
    ("membership", "files", "quotas"),
    [
        ("0::/pod/job", {"pod/cpu.max": "250000 100000", "pod/job/cpu.max": "max 100000"}, [3]),
        ("2:cpu:/\n1:memory:/", {"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, [1]),
        ("2:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, []),
    ],
)
def test_control_group_quotas(tmp_path, membership, files, quotas):
    for name, content in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content + "\n")
    assert list(threads._quotas(str(tmp_path / "membership"), str(tmp_path))) == quotas


def test_the_cache_stays_within_its_budget_on_endless_unique_words():
    encoding = fastbpe.load(vocabularies.path("gpt2"), cache_bytes=1 << 20)
    rng = np.random.default_rng(10)
    for length in (6, 12, 40):
        letters = rng.integers(97, 123, (100, 600, length), np.uint8)
        letters[:, :, 0] = 32
        texts = [document.tobytes() for document in letters]
        flat = encoding.encode_flat(texts, num_threads=2)
        assert flat[-1].tolist() == vocabularies.tiktoken_oracle("gpt2").encode(texts[-1].decode())
        assert encoding.cache_info().bytes <= 1 << 20
    assert encoding.cache_info().evictions > 0


def test_importing_the_package_imports_nothing_else():
    script = "import sys, fastbpe; print([m for m in sys.modules if m.startswith(('fastbpe.', 'numpy'))])"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "['fastbpe._util.forks']\n"


def test_every_public_name_can_be_imported():
    assert all(getattr(fastbpe, name) for name in fastbpe.__all__)
    assert set(fastbpe.__all__) == {name for name in dir(fastbpe) if not name.startswith("_")}
    assert fastbpe.kernel() in ("avx512", "avx2", "neon", "scalar")
