"""How to reach remote files: a user's `storage_options` and `cache_dir`, and the back end for a URL."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from fastbpe._documents.backends import Backend, HubBackend, S3Backend
from fastbpe._documents.retries import retried
from fastbpe._documents.urls import is_remote, is_web, join, shown
from fastbpe._documents.web import WebBackend
from fastbpe._util.lazy import require

__all__ = ["DEFAULT_STORAGE", "Storage", "join", "shown"]

T = TypeVar("T")

# By protocol: the back end, the library that it needs, and our extra that installs that.
_BACKENDS: dict[str, tuple[type[Backend], str, str]] = {
    "http": (WebBackend, "aiohttp", "data"),
    "https": (WebBackend, "aiohttp", "data"),
    "s3": (S3Backend, "s3fs", "s3"),
    "s3a": (S3Backend, "s3fs", "s3"),
    "hf": (HubBackend, "huggingface_hub", "data"),
}
# In a forked child, fsspec drops the parent's file systems. Their finalizers would then take the parent's
# sockets out of the event loop that both share, so they are kept alive.
_async_systems: dict[int, Any] = {}


class Storage:
    """Where remote files come from and are cached. It may hold credentials, so its repr shows nothing.

    Args:
        storage_options: Arguments for the fsspec file system, or a dict of them for each protocol.
        cache_dir: A local folder for copies of what is read.
    """

    def __init__(
        self,
        storage_options: Mapping[str, Any] | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
    ) -> None:
        if storage_options is not None and not isinstance(storage_options, Mapping):
            raise TypeError(f"storage_options must be a dict, not {type(storage_options).__name__}")
        self.options = dict(storage_options or {})
        self.cache_dir = None if cache_dir is None else _checked_folder(cache_dir)

    def backend(self, url: str) -> Backend:
        """A back end for this process. fsspec reuses the file system under it, with its connections."""
        protocols = load_clients(url)
        fsspec = require("fsspec", "data", f"reading {shown(url)}")
        if len(protocols) > 1:
            return Backend(fsspec.core.url_to_fs(url, **self.options)[0])
        protocol = protocols[0]
        kind = _BACKENDS[protocol][0] if protocol in _BACKENDS else Backend
        # fsspec would take a "::" in a query for a chain.
        system = fsspec.core.url_to_fs(
            f"{protocol}://" if is_web(url) else url, **kind.configure(self._options_for(protocol, fsspec))
        )[0]
        if system.async_impl:
            _async_systems[id(system)] = system
        return kind(system)

    def call(self, url: str, action: Callable[[Any, str], T], verb: str = "read") -> T:
        """Runs `action(file_system, path)` with retries. It must be safe to repeat."""

        def attempt() -> T:
            backend = self.backend(url)
            backend.system.invalidate_cache()
            return action(backend.system, backend.path(url))

        return retried(attempt, verb, url)

    def _options_for(self, protocol: str, fsspec: Any) -> dict[str, Any]:
        known = fsspec.available_protocols()
        shared = {
            name: value
            for name, value in self.options.items()
            if not (name in known and isinstance(value, Mapping))
        }
        own = shared | dict(self.options.get(protocol, {}))
        return dict(fsspec.config.apply_config(fsspec.get_filesystem_class(protocol), own))


DEFAULT_STORAGE = Storage()


def load_clients(url: str) -> list[str]:
    """Imports what a URL needs, and returns its protocols: one, or several in a chain."""
    links = [url] if is_web(url) else url.split("::")
    protocols = [link.partition("://")[0].lower() for link in links]
    for protocol in protocols:
        if protocol in _BACKENDS:
            require(*_BACKENDS[protocol][1:], f"reading {shown(url)}")
    return protocols


def _checked_folder(cache_dir: object) -> str:
    if not isinstance(cache_dir, (str, bytes, os.PathLike)):
        raise TypeError(f"cache_dir must be a path, not {type(cache_dir).__name__}")
    folder = os.path.expanduser(os.fsdecode(cache_dir))
    if not folder or is_remote(folder) or os.path.isfile(folder):
        raise ValueError(f"cache_dir must be a local folder, not {shown(folder)!r}")
    return os.path.abspath(folder)
