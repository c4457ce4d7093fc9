"""A fixture that loads a vocabulary from its content."""

import json

import pytest

import fastbpe


@pytest.fixture
def load(tmp_path):
    """Loads a vocabulary from its content: bytes, or what JSON can hold."""

    def load(content, **options):
        path = tmp_path / "any-name"
        path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        return fastbpe.load(path, **options)

    return load
