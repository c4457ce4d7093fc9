"""Memory that runs out, and sizes that a file only claims, in a process with little to spare."""

import contextlib
import json
import os
import random
import resource
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import fastbpe
from fastbpe import _formats
from fastbpe._training import counting
from tests.support import small_vocabularies as files
from tests.support.encodings import BYTES, from_bytes, small
from tests.support.engines import random_ranks

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")


@contextlib.contextmanager
def spare(size):
    """Lets the process map so many more bytes."""
    before = resource.getrlimit(resource.RLIMIT_AS)
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


def calls():
    rng = random.Random(0)
    ranks = random_ranks(rng, "abcdé中 ", 3000)
    tokens, file = [token for token in ranks if token not in BYTES], files.rank_file(ranks)
    encoding = small(*tokens, specials={"<s>": 9999})
    text = "".join(rng.choices([*"abcdé中  ", "<s>"], k=400_000))
    word, ids = (
        text.replace(" ", "").replace("<s>", ""),
        encoding.encode_to_numpy(text, allowed_special="all"),
    )
    document = json.dumps(files.tokenizer_json(normalizer={"type": "NFC"})).encode()
    return {
        "load": lambda: (_formats.read(file, "").model.tokens.data, from_bytes(document).encode("hell")),
        "construct": lambda: small(*tokens).encode_ordinary(text[:5000]),
        "encode": lambda: encoding.encode(text, allowed_special="all"),
        "threads": lambda: encoding.encode_flat([text, text], num_threads=3).ids.tobytes(),
        "word": lambda: encoding.count(word),
        "decode": lambda: encoding.decode(np.tile(ids, 4)),
        "pack": lambda: [
            batch["labels"].sum()
            for batch in fastbpe.Packer([ids] * 3, batch_size=8, seq_len=4096, strategy="best_fit")
        ],
        "prompts": lambda: fastbpe.PromptEncoder(encoding).encode(text),
        "train": lambda: fastbpe.train([text[:50_000]], 300, num_threads=1).encode_ordinary(text[:5000]),
    }


def starve():
    """Gives each call more and more memory, until it has enough."""
    # A Python thread that cannot start is Python's own RuntimeError, so training gets one that runs already.
    pool = contextlib.nullcontext(ThreadPoolExecutor(1))
    counting.ThreadPoolExecutor = lambda threads: pool
    for name, call in calls().items():
        expected, size, failures = call(), 0, 0
        while True:
            try:
                with spare(size):
                    found = call()
                break
            except MemoryError:
                size, failures = size + size // 3 + (1 << 17), failures + 1
        assert found == expected == call() and failures, name


def claim_too_much():
    """No size in these files may be believed."""
    huge, limit = 2**31 - 1, pytest.raises(fastbpe.VocabularyError)
    vocab = files.tokenizer_json()["model"]["vocab"]
    documents = [
        files.tokenizer_json({"vocab": {**vocab, "far": huge}}),
        files.tekken_json(default_vocab_size=huge),
        files.tekken_json(default_vocab_size=1 << 22),
        files.tekken_json(default_vocab_size=1 << 22, default_num_special_tokens=1 << 21),
    ]
    piece = b"\x0a\x08\x0a\x01a\x15\0\0\0\0"
    others = [files.rank_file({**files.RANKS, b"far": huge}), piece + b"\x0a\xff\xff\xff\xff\x07"]
    from_bytes(json.dumps(files.tokenizer_json()).encode())  # imports what is needed
    for data in [*(json.dumps(document).encode() for document in documents), *others]:
        with spare(24 << 20), limit:
            _formats.read(data, "claims")


@pytest.mark.parametrize("check", [starve, claim_too_much])
def test_in_a_process_of_its_own(check):
    script = f"import {__name__} as module; module.{check.__name__}()"
    # With these, glibc maps every large block anew, so none is served from memory that it held back.
    tuning = {"MALLOC_MMAP_THRESHOLD_": "65536", "MALLOC_ARENA_MAX": "1"}
    subprocess.run([sys.executable, "-c", script], env=os.environ | tuning, check=True, timeout=900)


def test_an_array_that_only_claims_its_size():
    endless = np.broadcast_to(np.uint16(97), 2**64 // 5 + 1)  # five bytes an id would wrap around
    with pytest.raises(MemoryError):
        small().decode_bytes(endless)
    with pytest.raises(MemoryError):
        small().decode_bytes(endless[: 2**61])
