"""Atomic writes, with and without files that have no name."""

import errno
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from fastbpe._util.atomic import remove_dead_drafts, write_atomically
from tests.support.encodings import small

KILLED_SAVE = """
import os, signal, sys
from tests.support.encodings import small
setattr(os, sys.argv[2], lambda *_: os.kill(os.getpid(), signal.SIGKILL))
small().save(sys.argv[1])
"""


@pytest.fixture(params=["unnamed", "named"])
def path(request, tmp_path, monkeypatch):
    if request.param == "named":
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    return tmp_path / "v.json"


def names(path):
    return os.listdir(path.parent)


def test_a_file_is_replaced_only_if_asked(path):
    assert write_atomically(str(path), b"one", overwrite=False)
    assert not write_atomically(str(path), b"two", overwrite=False)
    assert (path.read_bytes(), names(path)) == (b"one", [path.name])
    assert write_atomically(str(path), b"three")
    assert (path.read_bytes(), names(path)) == (b"three", [path.name])


def test_the_longest_name_can_be_written(path):
    write_atomically(str(path := path.with_name("😀" * 63)), b"one")
    assert path.read_bytes() == b"one"


def test_a_failed_write_names_the_file_and_keeps_the_old_one(path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left")

    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=f"No space left: '{path}'"):
        write_atomically(str(path), b"new")
    assert (path.read_bytes(), names(path)) == (b"old", [path.name])


def test_writers_of_one_file_leave_each_others_drafts_alone(path):
    def write(number):
        write_atomically(str(path), bytes([number]) * 10_000)
        remove_dead_drafts(str(path))
        return len(set(path.read_bytes()))

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(write, range(60))) == {1}
    assert names(path) == [path.name]


def test_save_keeps_the_mode_and_a_link(path):
    (link := path.with_name("link.json")).symlink_to(path)
    (plain := path.with_name("plain")).touch()
    small().save(link)
    assert path.stat().st_mode == plain.stat().st_mode
    path.chmod(0o600)
    small().save(link)
    assert (link.is_symlink(), path.stat().st_mode & 0o777) == (True, 0o600)


def has_unnamed_files(folder):
    try:
        os.close(os.open(folder, os.O_TMPFILE | os.O_WRONLY))
    except (AttributeError, OSError):
        return False
    return True


@pytest.mark.parametrize("step", ["fsync", "replace"])
def test_a_killed_save_leaves_no_litter(tmp_path, step):
    (path := tmp_path / "v.json").write_bytes(b"old")
    assert subprocess.run([sys.executable, "-c", KILLED_SAVE, path, step]).returncode == -signal.SIGKILL
    assert path.read_bytes() == b"old"
    assert len(names(path)) == (1 if step == "fsync" and has_unnamed_files(tmp_path) else 2)
    (notes := tmp_path / "v.json.notes.tmp").write_text("not a draft")
    small().save(path)
    assert sorted(names(path)) == [path.name, notes.name]
