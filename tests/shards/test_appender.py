"""Writing past the page cache."""

import errno
import os
import random

import pytest
import xxhash

from fastbpe._shards import appender
from fastbpe._shards.checksums import Checksum

WINDOW = 4 * appender.ALIGNMENT


@pytest.fixture(autouse=True)
def small_windows(monkeypatch):
    monkeypatch.setattr(appender, "WINDOW_BYTES", WINDOW)


@pytest.mark.parametrize("system", ["direct", "no O_DIRECT", "another alignment"])
@pytest.mark.parametrize("seed", range(5))
def test_the_file_is_what_was_appended(tmp_path, monkeypatch, seed, system):
    if system == "no O_DIRECT":
        monkeypatch.delattr(os, "O_DIRECT", raising=False)
    elif system == "another alignment":
        monkeypatch.setattr(appender, "ALIGNMENT", 2)
    rng, path, checksum = random.Random(seed), tmp_path / "ids", Checksum()
    wanted = first = rng.randbytes(rng.choice([0, 1024, WINDOW, WINDOW + 7]))
    with open(path, "wb", buffering=0) as file:
        file.write(first)
        writer = appender.Appender(file, checksum)
        for _ in range(40):
            piece = rng.randbytes(
                rng.choice([0, 1, 4096, WINDOW - len(wanted) % WINDOW, rng.randrange(70_000)])
            )
            writer.append(piece)
            wanted += piece
            if rng.random() < 0.3:
                writer.send()
                writer.wait()
                assert path.read_bytes() == wanted
        writer.close()
        writer.wait()
    assert path.read_bytes() == wanted
    assert checksum.entry("ids")["xxh128"] == xxhash.xxh128_hexdigest(wanted[len(first) :])


def test_one_failed_write_is_not_forgotten(tmp_path, monkeypatch):
    write_all, errors = appender.write_all, [OSError(errno.ENOSPC, "no space")]

    def fail_once(file, data):
        if errors:
            raise errors.pop()
        write_all(file, data)

    monkeypatch.setattr(appender, "write_all", fail_once)
    with open(tmp_path / "ids", "wb", buffering=0) as file:
        writer = appender.Appender(file, Checksum())
        writer.append(bytes(2 * WINDOW + 5))
        writer.close()
        with pytest.raises(OSError, match="no space"):
            writer.wait()
    assert (tmp_path / "ids").read_bytes() == b""
