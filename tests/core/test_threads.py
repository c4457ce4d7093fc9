"""Threads that share an engine's workers. `make races` runs these under ThreadSanitizer."""

import os
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from fastbpe._core.texts import Texts
from tests.support import samples, vocabularies
from tests.support.engines import PLAIN, build, real, scanner_of


@pytest.mark.parametrize("budget", [50_000, 1 << 25])
def test_large_and_small_calls_at_once(budget):
    engine, texts = build(vocabularies.ranks("gpt2"), scanner_of("gpt2"), budget), samples.code()
    expected, offsets = real("gpt2", 0).encode_flat(Texts(texts), PLAIN, 1)

    def is_right(turn):
        if turn % 20 == 0:
            return np.array_equal(engine.encode_flat(Texts(texts), PLAIN, 4)[0], expected)
        ids = expected[offsets[turn] : offsets[turn + 1]].tolist()
        return engine.encode_list(texts[turn], PLAIN) == ids and engine.count(texts[turn], PLAIN) == len(ids)

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(is_right, range(100)))


def test_a_failing_task_stops_the_others():
    texts = Texts([b"some words " * 20_000] * 6 + [b"\xff"] + [b"more words " * 20_000] * 6)
    with pytest.raises(ValueError, match="document 6 is not valid UTF-8"):
        real("gpt2").encode_flat(texts, PLAIN, 4)


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="needs a free-threaded Python")
def test_the_gil_stays_off():
    program = (
        "import sys, fastbpe\n"
        "encoding = fastbpe.load(sys.argv[1])\n"
        "encoding.decode(encoding.encode('Hello'))\n"
        "list(fastbpe.Packer(['Hello'] * 50, encoding=encoding, batch_size=1, seq_len=8))\n"
        "assert not sys._is_gil_enabled()\n"
    )
    environment = {name: value for name, value in os.environ.items() if name != "PYTHON_GIL"}
    subprocess.run([sys.executable, "-c", program, vocabularies.path("pythia")], env=environment, check=True)
