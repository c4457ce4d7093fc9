"""Takes paths and URLs apart, keeping what surrounds the path: a signature, or an fsspec chain."""

from __future__ import annotations

import re
from urllib.parse import unquote

_WEB = re.compile(r"(https?://)([^?#]*)(.*)", re.IGNORECASE | re.DOTALL)
_OTHER = re.compile(r"(.*?://)(.*?)(::.*|\?versionId=.*)?", re.DOTALL)


def is_remote(path: str) -> bool:
    return "://" in path


def is_web(path: str) -> bool:
    return _WEB.match(path) is not None


def split(url: str) -> tuple[str, str, str]:
    """The protocol, the path and the rest. `zip://a/b::s3://c` gives `zip://`, `a/b` and `::s3://c`."""
    if not is_remote(url):
        return "", url, ""
    parts = _WEB.fullmatch(url) or _OTHER.fullmatch(url)
    assert parts is not None
    return parts[1], parts[2], parts[3] or ""


def name_of(url: str) -> str:
    return (split(url)[1] if "://" in url else url).rpartition("/")[2]


def folder_of(url: str) -> str:
    protocol, path, rest = split(url)
    folder, slash, _ = path.rpartition("/")
    return protocol + (folder or slash) + ("" if rest.startswith("?versionId=") else rest)


def join(folder: str, name: str) -> str:
    protocol, path, rest = split(folder)
    return f"{protocol}{path.rstrip('/')}/{name}{rest}" if path else protocol + name + rest


def sort_key(url: str) -> str:
    """Puts the files on a web server in the order of their local copies."""
    return unquote(split(url)[1]) if is_web(url) else url


def without_secrets(text: str) -> str:
    """Removes the password and the query, which may be a signature, from each URL in a text."""
    text = re.sub(r"(://)[^/\s]*:[^/\s]*@", r"\1", text)
    return re.sub(r"(https?://[^?\n]*)\?[^\s'\"]*", r"\1", text, flags=re.IGNORECASE)


def shown(url: str) -> str:
    """A path or URL as messages give it."""
    if is_remote(url):
        url = without_secrets(url.partition("?")[0] if is_web(url) else url)
    return url if url.isprintable() else repr(url)
