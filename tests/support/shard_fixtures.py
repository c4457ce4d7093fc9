"""The fixtures of the tests that write shards."""

import os

import pytest

from tests.support.shards import write_lines


@pytest.fixture(autouse=True)
def no_waiting_for_the_disk(monkeypatch):
    """Only a power cut could tell. The tests that start the command still wait."""
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


@pytest.fixture
def text(tmp_path):
    return write_lines(tmp_path / "in" / "text.jsonl")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"
