"""fastbpe does not make a fork hang, and leaves the forks of its host program alone.

A child inherits the lock of a module that another thread is importing, but not that thread. So objects import
what they need when they are made, and nothing while they are used.
"""

import bz2
import gzip
import lzma
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support import vocabularies

# Prints every module that any thread imports between the making of the objects and the end of their use.
USE = """
import pickle, sys, threading
import fastbpe

{make}

def use():
    {use}

imported = []
sys.addaudithook(lambda event, arguments: event == "import" and imported.append(arguments[0]))
before = set(sys.modules)
thread = threading.Thread(target=use)
thread.start()
thread.join()
print(*sorted({{*imported, *sys.modules.keys() - before}}))
"""

USE_AN_ENCODING = r"""
    text = "Héllo  wörld, e\u0301 ﬁ 龘 <|endoftext|> 123\n"
    ids = enc.encode(text, allowed_special="all")
    enc.encode_ordinary(text * 20_000), enc.encode_ordinary(text + "\ud800")
    enc.encode_flat([text] * 5000), enc.encode_ordinary_batch([text] * 3), enc.count(text)
    enc.encode_with_offsets(text, allowed_special="all"), enc.truncate(text, 3)
    enc.decode(ids), enc.decode_bytes(ids), enc.decode_batch([ids]), enc.decode_tokens_bytes(ids)
    enc.decode_stream().push(ids[0])
    pickle.loads(pickle.dumps(enc)).encode_ordinary(text)
"""


def run(script, folder=None):
    done = subprocess.run([sys.executable, "-c", script], cwd=folder, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


def test_importing_registers_no_fork_hook():
    script = """
import os, sys
os.register_at_fork = lambda **hooks: print(sys._getframe(1).f_globals["__name__"])
import fastbpe
print("imported")
fastbpe.load, fastbpe.get_encoding, fastbpe.Encoding
"""
    first, *later = run(script)
    assert (first, [name for name in later if name.startswith("fastbpe")]) == ("imported", [])


@pytest.mark.parametrize("name", ["gpt2", "pythia", "deepseek", "mistral_sp"])
def test_using_an_encoding_imports_nothing(name):
    make = f"enc = fastbpe.load({str(vocabularies.path(name))!r})"
    assert " ".join(run(USE.format(make=make, use=USE_AN_ENCODING))) == ""


@pytest.mark.parametrize("names", ["a.jsonl a.txt.gz a.txt.bz2 a.jsonl.xz a.csv wide.txt", "a.parquet"])
def test_iterating_a_corpus_or_a_packer_imports_nothing(tmp_path, names):
    line = b'{"text": "one two three"}\n'
    (tmp_path / "a.jsonl").write_bytes(line * 50)
    (tmp_path / "a.jsonl.xz").write_bytes(lzma.compress(line))
    (tmp_path / "a.txt.gz").write_bytes(gzip.compress(b"one"))
    (tmp_path / "a.txt.bz2").write_bytes(bz2.compress(b"one"))
    (tmp_path / "a.csv").write_text("text\none\n", "utf-16")
    (tmp_path / "wide.txt").write_text("one", "utf-32-be")
    pq.write_table(pa.table({"text": ["one two three"] * 50}), tmp_path / "a.parquet")
    make = f"""
corpus = fastbpe.Corpus({names.split()}, shuffle=True)
encoding = fastbpe.load({str(vocabularies.path("gpt2"))!r})
packer = fastbpe.Packer(corpus, encoding=encoding, batch_size=2, seq_len=8)
"""
    use = "assert list(corpus) and list(packer) and packer.state_dict()"
    assert " ".join(run(USE.format(make=make, use=use), tmp_path)) == ""


def test_a_child_gets_an_encoding_that_another_thread_was_loading():
    script = f"""
import os, signal, threading, warnings
import fastbpe
from fastbpe._loading import registry

warnings.simplefilter("ignore", DeprecationWarning)
parent, loading, forked = os.getpid(), threading.Event(), threading.Event()

def ranks(url, sha256, parse):
    if os.getpid() == parent:
        loading.set(), forked.wait(60)
    with open({str(vocabularies.path("p50k_base"))!r}, "rb") as file:
        return parse(file.read())

registry.download.fetch = ranks
threading.Thread(target=fastbpe.get_encoding, args=["p50k_base"]).start()
loading.wait(60)
if (child := os.fork()) == 0:
    signal.alarm(30)
    print(*fastbpe.get_encoding("p50k_base").encode("hello"), flush=True)
    os._exit(0)
forked.set()
os.waitpid(child, 0)
"""
    assert run(script) == ["31373"]
