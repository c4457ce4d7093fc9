"""A fork while another thread is in the middle of an import."""

import gzip
import subprocess
import sys

import pytest

# The import of one module stalls until `resume` is set or the time is up; meanwhile, a fork.
SCRIPT = """
import os, signal, sys, threading, warnings
from importlib.machinery import PathFinder
import fastbpe

warnings.simplefilter("ignore", DeprecationWarning)
stalled, resume, resumed = threading.Event(), threading.Event(), threading.Event()

class Stall:
    def find_spec(self, name, *rest):
        if name == {module!r} and not stalled.is_set():
            spec = PathFinder.find_spec(name, *rest)
            run = spec.loader.exec_module
            spec.loader.exec_module = lambda m: (stalled.set(), resume.wait({seconds}), resumed.set(), run(m))
            return spec

def small():
    ranks = {{bytes([b]): b for b in range(256)}}
    return fastbpe.Encoding("", pat_str=".", mergeable_ranks=ranks, special_tokens={{}})

def work():
    {work}

sys.modules.pop({module!r}, None)
sys.meta_path.insert(0, Stall())
threading.Thread(target=work).start()
assert stalled.wait(60)
if (child := os.fork()) == 0:
    signal.alarm(30)
    {in_child}
    os._exit(0)
print("waited" if resumed.is_set() else "went ahead", os.waitpid(child, 0)[1])
resume.set()
"""


def run(folder, **fields):
    done = subprocess.run([sys.executable, "-c", SCRIPT.format(**fields)], cwd=folder, capture_output=True)
    assert done.stderr == b""
    return done.stdout.decode().strip()


@pytest.mark.parametrize(
    ("module", "work"),
    [
        ("fastbpe._encoding", "small()"),
        ("fastbpe._encoding.decoder", "assert small().decode([97]) == 'a'"),
        ("gzip", "assert list(fastbpe.Corpus('a.txt.gz')) == ['a']"),
        ("encodings.utf_16", "assert list(fastbpe.Corpus('a.csv')) == ['a']"),
    ],
)
def test_the_child_can_use_what_was_being_imported(tmp_path, module, work):
    (tmp_path / "a.txt.gz").write_bytes(gzip.compress(b"a"))
    (tmp_path / "a.csv").write_text("text\na\n", "utf-16")
    assert run(tmp_path, module=module, work=work, seconds=0.3, in_child="work()") == "waited 0"


def test_a_fork_does_not_wait_for_the_imports_of_others(tmp_path):
    fields = {"module": "colorsys", "work": "import colorsys", "seconds": 20, "in_child": "small()"}
    assert run(tmp_path, **fields) == "went ahead 0"
