import pytest

from fastbpe._cli import main, shared
from tests.support import encodings, vocabularies
from tests.support.shard_fixtures import no_waiting_for_the_disk, out, text
from tests.support.stores import store, web

__all__ = ["no_waiting_for_the_disk", "out", "store", "text", "web"]


@pytest.fixture
def run(capsys, monkeypatch):
    """Runs a command, in which -e names a test vocabulary. Gives its status, output and errors."""

    def load(args):
        if args.encoding not in vocabularies.NAMES:
            raise ValueError("no such vocabulary")
        return encodings.real(args.encoding)

    monkeypatch.setattr(shared, "load_encoding", load)

    def call(*arguments):
        try:
            status = main(list(map(str, arguments)))
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return call
