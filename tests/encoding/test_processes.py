"""An Encoding across threads, forks and pickles, and the limits on its threads and its cache."""

import copy
import multiprocessing
import os
import pickle
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fastbpe
from fastbpe._encoding import encoding_internals
from tests.support import generated, samples, vocabularies
from tests.support.encodings import from_bytes, real, small
from tests.support.interference import busy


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
    for attribute in ("name", "n_vocab", "bos_id", "eos_id", "path", "special_tokens_set"):
        assert getattr(twin, attribute) == getattr(encoding, attribute)
    assert encoding_internals(twin).fingerprint == encoding_internals(encoding).fingerprint


def test_pickles_keep_every_kind_of_step():
    rng = random.Random(9)
    for _ in range(30):
        encoding, text = from_bytes(generated.tokenizer_json(rng).encode()), generated.text(rng)
        assert exercise(pickle.loads(pickle.dumps(encoding)), text) == exercise(encoding, text)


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
    assert done.stdout == "[]\n"


def test_every_public_name_can_be_imported():
    assert all(getattr(fastbpe, name) for name in fastbpe.__all__)
    assert set(fastbpe.__all__) == {name for name in dir(fastbpe) if not name.startswith("_")}
    assert fastbpe.kernel() in ("avx512", "avx2", "neon", "scalar")
