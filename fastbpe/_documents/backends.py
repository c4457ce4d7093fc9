"""What reading needs of a remote store, on top of its fsspec file system: listings, and ranges of bytes.

fsspec's own `cat_file` does not say which version of a file it read, so each common store has a class that
takes the size and version from the same response as the bytes.
"""

from __future__ import annotations

import re
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple, TypeVar

from fastbpe._documents.deadline import within
from fastbpe._documents.retries import StatusError, timeout
from fastbpe._documents.urls import join
from fastbpe._util.lazy import require

T = TypeVar("T")

# Where fsspec's back ends put what changes with a file's content, the most telling first.
_VERSION_KEYS = (
    *("ETag", "etag", "generation", "blob_id", "xet_hash"),
    *("mtime", "LastModified", "last_modified", "modificationTime", "modify", "CRC", "created"),
)


class Entry(NamedTuple):
    """A file or folder in a listing. Some listings give no sizes."""

    path: str
    is_folder: bool
    size: int | None = None
    version: str | None = None


class Fetched(NamedTuple):
    """The start of a range, with the size and version of the file that it came from, where known."""

    data: bytes
    size: int | None
    version: str | None


class Backend:
    """Any fsspec file system. An instance reads one file at most, from one process."""

    lists_flat = False  # one listing gives everything below a folder, faster than a walk

    def __init__(self, system: Any) -> None:
        self.system = system
        self._opened: Any = None
        self._lock = threading.Lock()

    @classmethod
    def configure(cls, options: dict[str, Any]) -> dict[str, Any]:
        """The user's options for the file system, with our defaults."""
        return options

    def path(self, url: str) -> str:
        """The file system's own name for a URL."""
        link = next(link for link in url.split("::") if "://" in link)
        return str(self.system._strip_protocol(link))

    def info(self, url: str) -> Entry:
        self.system.invalidate_cache()
        return self._entry(url, self.system.info(self.path(url)))

    def children(self, url: str) -> list[Entry]:
        self.system.invalidate_cache()
        return self._entries(url, self.system.ls(self.path(url), detail=True))

    def files_below(self, url: str) -> list[Entry]:
        return self._entries(url, list(self.system.find(self.path(url), detail=True).values()))

    def fetch(self, url: str, version: str | None, start: int, stop: int) -> Fetched:
        """One attempt at a range of a file that was listed with this version."""
        with self._lock:
            # The file stays open, since a member of an archive can only seek by reading from its start.
            stream, self._opened = self._opened or self._open(url), None
            stream.seek(start)
            data = stream.read(stop - start)
            self._opened = stream
            entry = self.info(url)
        return Fetched(data, entry.size, entry.version)

    def close(self) -> None:
        if self._opened is not None:
            self._opened.close()

    def _open(self, url: str) -> Any:
        no_read_ahead = {"cache_type": "none"} if self.system.async_impl else {}
        return self.system.open(self.path(url), "rb", **no_read_ahead)

    def _entry(self, url: str, details: dict[str, Any]) -> Entry:
        version = next((details[key] for key in _VERSION_KEYS if details.get(key)), "")
        if isinstance(version, datetime):  # some back ends give a date from `info` and a number from `ls`
            version = version.timestamp()
        return Entry(url, details["type"] == "directory", details.get("size"), bare_tag(str(version)))

    def _entries(self, folder: str, listing: list[dict[str, Any]]) -> list[Entry]:
        prefix = len(self.path(folder).strip("/"))
        names = (details["name"].strip("/")[prefix:].lstrip("/") for details in listing)
        # Object stores list an empty object whose name ends in a slash to stand for a folder.
        return [
            self._entry(join(folder, name), details)
            for name, details in zip(names, listing, strict=True)
            if name and (details["type"] == "directory" or not details["name"].endswith("/"))
        ]


class S3Backend(Backend):
    lists_flat = True

    def __init__(self, system: Any) -> None:
        super().__init__(system)
        system.retries = 1  # `configure` makes this instance ours alone

    @classmethod
    def configure(cls, options: dict[str, Any]) -> dict[str, Any]:
        config = {"connect_timeout": timeout(), "read_timeout": timeout(), "retries": {"max_attempts": 0}}
        return {**options, "config_kwargs": config | options.get("config_kwargs", {})}

    def fetch(self, url: str, version: str | None, start: int, stop: int) -> Fetched:
        return run_async(self.system, self._fetch, url, start, stop)  # type: ignore[no-any-return]

    async def _fetch(self, url: str, start: int, stop: int) -> Fetched:
        bucket, key, version = self.system.split_path(url)
        request = {"Bucket": bucket, "Key": key, "Range": f"bytes={start}-{stop - 1}", **self.system.req_kw}
        try:
            # In fsspec, a leading underscore marks the coroutine of a public method.
            response = await self.system._call_s3(
                "get_object", **request, **({"VersionId": version} if version else {})
            )
        except OSError as error:
            if "InvalidRange" in str(error.__cause__):
                return Fetched(b"", (await self.system._info(url, refresh=True))["size"], None)
            raise
        try:
            body = await response["Body"].read()
        finally:
            response["Body"].close()
        return fetched(body, response["ResponseMetadata"]["HTTPHeaders"], start, stop)


class HubBackend(Backend):
    """The Hub limits calls to its API far more tightly than downloads, so reading avoids them."""

    def __init__(self, system: Any) -> None:
        super().__init__(system)
        self._hub = require("huggingface_hub", "data", "reading from the Hub")
        self._address = ""
        self._confirmed: str | None = None  # an ETag that differs from the version, yet stands for it

    def info(self, url: str) -> Entry:
        def ask() -> Entry:
            if not self.system.resolve_path(url).path:
                return Entry(url, True)
            return self._entry(url, self.system.info(url, refresh=True, expand_info=True))

        return _in_time(ask)

    def children(self, url: str) -> list[Entry]:
        listing = _in_time(lambda: self.system.ls(url, detail=True, refresh=True))
        return [self._entry(join(url, entry["name"].rpartition("/")[2]), entry) for entry in listing]

    def fetch(self, url: str, version: str | None, start: int, stop: int) -> Fetched:
        self._address = self._address or _in_time(lambda: self.system.url(url))
        headers = self._hub.utils.build_hf_headers(token=self.system.token)
        headers |= {"Range": f"bytes={start}-{stop - 1}", "Accept-Encoding": "identity"}
        response = self._hub.get_session().get(self._address, headers=headers, timeout=timeout())
        if response.status_code == 416:
            return Fetched(b"", self.info(url).size, None)
        if response.status_code not in (200, 206):
            raise StatusError(response.status_code, response.headers)
        data, size, tag = fetched(response.content, response.headers, start, stop)
        # A large file comes from another server, with another ETag. The Hub gives its own as it redirects.
        for hop in response.history:
            tag = bare_tag(hop.headers.get("x-linked-etag")) or tag
        if tag is not None and tag in (version, self._confirmed):
            return Fetched(data, size, version)
        current = self.info(url).version  # a mirror or a bucket has ETags of its own
        self._confirmed = tag if current == version else None
        return Fetched(data, size, current)

    def _entry(self, url: str, details: dict[str, Any]) -> Entry:
        entry = super()._entry(url, details)
        return entry._replace(version=details["lfs"]["sha256"]) if details.get("lfs") else entry


def _in_time(call: Callable[[], T]) -> T:
    """huggingface_hub sets no timeout on listings, which may take several pages."""
    return within(3 * timeout(), call)


def run_async(system: Any, coroutine: Callable[..., Any], *arguments: Any) -> Any:
    """Runs a coroutine on the event loop of an fsspec file system, and waits for it."""
    return require("fsspec.asyn", "data", "reading a URL").sync(system.loop, coroutine, *arguments)


def bare_tag(tag: str | None) -> str | None:
    return tag.removeprefix("W/").strip('"') if tag else None


def version_in(headers: Mapping[str, str]) -> str | None:
    return bare_tag(headers.get("etag")) or headers.get("last-modified")


def range_in(headers: Mapping[str, str]) -> tuple[int, int | None]:
    """Where the body of a response starts in its file, and the size of that file."""
    first, size = 0, headers.get("content-length", "")
    if found := re.fullmatch(r"bytes[ =](?:(\d+)-\d+|\*)/(.*)", headers.get("content-range", "")):
        first, size = int(found[1] or 0), found[2]
    with suppress(ValueError):
        return first, int(size)
    return first, None


def fetched(body: bytes, headers: Mapping[str, str], start: int, stop: int) -> Fetched:
    """What a response holds of the range that was asked for. A server may send more, or less."""
    first, size = range_in(headers)
    return Fetched(body[start - first : stop - first] if first <= start else b"", size, version_in(headers))
