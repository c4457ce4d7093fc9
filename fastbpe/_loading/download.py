"""Downloads, kept in the folder and under the names that tiktoken uses."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from fastbpe._formats.files import MAX_BYTES, TOO_LARGE, read_file
from fastbpe._util.atomic import write_atomically
from fastbpe._util.errors import UnsupportedError, VocabularyError
from fastbpe._util.lazy import deferred, require

if TYPE_CHECKING:
    import hashlib
    import tempfile
else:
    hashlib = deferred("hashlib")
    tempfile = deferred("tempfile")

T = TypeVar("T")

TIMEOUT = 30.0  # seconds of silence
DEADLINE = 600.0  # seconds for a whole file
_CACHE_VARIABLES = ("TIKTOKEN_CACHE_DIR", "DATA_GYM_CACHE_DIR")


def _chosen_folder() -> str | None:
    return next((os.environ[name] for name in _CACHE_VARIABLES if name in os.environ), None)


def cache_path(url: str) -> str | None:
    """Where a URL's content is kept; None if an empty variable turns the cache off."""
    folder = _chosen_folder()
    if folder is None:
        folder = os.path.join(tempfile.gettempdir(), "data-gym-cache")
    key = hashlib.sha1(url.encode(), usedforsecurity=False).hexdigest()
    return os.path.join(folder, key) if folder else None


def check_hash(data: bytes, sha256: str | None, origin: str) -> None:
    if sha256 and (actual := hashlib.sha256(data).hexdigest()) != sha256.lower():
        raise VocabularyError(f"Hash mismatch for {origin}: its SHA-256 is {actual}, not {sha256}")


def cached(url: str, sha256: str | None) -> bytes | None:
    """The cached copy of a URL, or None if there is none or its hash is wrong."""
    if (path := cache_path(url)) is None:
        return None
    try:
        data = read_file(path)
        check_hash(data, sha256, path)
    except (OSError, VocabularyError):
        return None
    return data


def fetch(url: str, sha256: str | None, parse: Callable[[bytes], T]) -> T:
    """A URL's content, parsed. Only a download that has the right hash and parses enters the cache."""
    if (data := cached(url, sha256)) is not None:
        return parse(data)
    path = cache_path(url)
    try:
        data = _download(url)
    except OSError as error:
        if path is None:
            advice = "set TIKTOKEN_CACHE_DIR to a folder that holds it"
        else:
            advice = f"save it as {path}" + (" (the copy there is damaged)" if os.path.exists(path) else "")
        raise OSError(f"cannot download {url}: {error}. To work offline, {advice}") from error
    check_hash(data, sha256, url)
    parsed = parse(data)
    if path is not None:
        try:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            write_atomically(path, data)
        except OSError:
            if _chosen_folder() is not None:  # the default folder may well be another user's
                raise
    return parsed


def _download(url: str) -> bytes:
    if not url.startswith(("http://", "https://")):  # gs:// and az://, which tiktoken reads in this way too
        return bytes(require("blobfile", None, f"reading {url}").read_bytes(url))
    # tiktoken uses requests too, so the same proxy and certificate settings work. huggingface_hub's client
    # would refuse every URL under HF_HUB_OFFLINE.
    requests = require("requests", None, f"downloading {url}")
    deadline, data = time.monotonic() + DEADLINE, bytearray()
    with requests.get(url, stream=True, timeout=TIMEOUT) as response:
        response.raise_for_status()
        response.raw.enforce_content_length = True  # the default only since urllib3 2
        _check_size(url, response.raw.length_remaining or 0)
        try:
            for chunk in response.iter_content(1 << 14):
                data += chunk
                _check_size(url, len(data))
                if time.monotonic() > deadline:
                    raise TimeoutError(f"timed out after {DEADLINE:g} seconds")
        except requests.exceptions.ChunkedEncodingError as error:
            raise ConnectionError("the connection closed early") from error
    return bytes(data)


def _check_size(url: str, size: int) -> None:
    if size > MAX_BYTES:
        raise UnsupportedError(f"{url}: {TOO_LARGE}")
