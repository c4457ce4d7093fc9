"""HTTP servers, through the session of fsspec's HTTPFileSystem.

Its own methods will not do: they report any failure as a missing file, and do not notice a server that
ignores a range.
"""

from __future__ import annotations

import html
import os
import re
import tempfile
import warnings
import weakref
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import unquote, urljoin

from fastbpe._documents.backends import Backend, Entry, Fetched, fetched, range_in, run_async, version_in
from fastbpe._documents.retries import StatusError, timeout
from fastbpe._documents.urls import join, name_of, shown, split
from fastbpe._util.lazy import require

_LINK = re.compile(r"""<a\s(?:[^>]*\s)?href\s*=\s*(?:"([^"]*)"|'([^']*)'|([^\s>]+))""", re.IGNORECASE)


class _Download:
    """A whole file from a server that ignores ranges, in a temporary file with no name."""

    def __init__(self, url: str, version: str | None) -> None:
        self.url, self.version, self.size = url, version, 0
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def append(self, piece: bytes) -> None:
        self.size += self._file.write(piece)
        self._file.flush()

    def fetch(self, start: int, stop: int) -> Fetched:
        return Fetched(os.pread(self._file.fileno(), stop - start, start), self.size, self.version)


_recent_downloads: deque[_Download] = deque(maxlen=16)


class WebBackend(Backend):
    _download: _Download | None = None

    def __init__(self, system: Any) -> None:
        super().__init__(system)
        self._aiohttp = require("aiohttp", "data", "reading over HTTP")
        self._yarl = require("yarl", "data", "reading over HTTP")

    def path(self, url: str) -> str:
        return url

    def info(self, url: str) -> Entry:
        return run_async(self.system, self._info, url)  # type: ignore[no-any-return]

    def children(self, url: str) -> list[Entry]:
        """The links of an index page that lead below it."""
        address, page = run_async(self.system, self._page, join(url, ""))
        base = unquote(split(address)[1]).rstrip("/") + "/"
        entries = {}
        for link in _LINK.findall(page):
            target = urljoin(join(address, ""), html.unescape("".join(link)))
            path = unquote(split(target)[1])
            name, slash, _ = path.removeprefix(base).partition("/")
            if path.startswith(base) and name:
                escaped = re.sub("[%?#]", lambda mark: f"%{ord(mark[0]):02X}", name)
                entries[name] = Entry(join(url, escaped), bool(slash))
        return list(entries.values())

    def fetch(self, url: str, version: str | None, start: int, stop: int) -> Fetched:
        if self._download is None:
            result = run_async(self.system, self._fetch, url, start, stop)
            if isinstance(result, Fetched):
                return result
            self._download = result
            server = shown("/".join(url.split("/")[:3]))
            message = f"{server} ignores range requests, so its files are downloaded whole to be read in part"
            warnings.warn(message, stacklevel=1)
        return self._download.fetch(start, stop)

    @asynccontextmanager
    async def _request(self, method: str, url: str, **headers: str) -> AsyncIterator[Any]:
        options = {"allow_redirects": True, **self.system.kwargs, "auto_decompress": False}
        options["headers"] = {**options.get("headers", {}), **headers, "Accept-Encoding": "identity"}
        if "timeout" not in self.system.client_kwargs:
            options.setdefault("timeout", self._aiohttp.ClientTimeout(None, None, timeout(), timeout()))
        # A signature covers the exact spelling of its URL, which yarl would normalize.
        verbatim = self.system.encoded or bool(re.fullmatch(r"[!-~]*\?[!-~]*", url))
        session = await self.system.set_session()
        async with session.request(method, self._yarl.URL(url, encoded=verbatim), **options) as response:
            if response.status not in (200, 206, 416):
                raise StatusError(response.status, response.headers)
            yield response

    async def _info(self, url: str) -> Entry:
        if split(url)[1].endswith("/"):
            return Entry(url, True)
        try:
            async with self._request("HEAD", url) as response:
                size = range_in(response.headers)[1]
                if size and response.content_type != "text/html":
                    return Entry(url, False, size, version_in(response.headers))
        except StatusError as error:
            if error.status not in (400, 401, 403, 405, 501):  # a signature holds for GET alone
                raise
        async with self._request("GET", url, Range="bytes=0-63") as response:
            if response.content_type == "text/html" and not name_of(url).endswith((".html", ".htm")):
                head = await response.content.read(64)
                if response.url.path.endswith("/") or (response.ok and head.lstrip().startswith(b"<")):
                    return Entry(url, True)
            size = 0 if response.status == 416 else range_in(response.headers)[1]
            return Entry(url, False, size, version_in(response.headers))

    async def _page(self, url: str) -> tuple[str, str]:
        async with self._request("GET", url) as response:
            return str(response.url), (await response.read()).decode("utf-8", "replace")

    async def _fetch(self, url: str, start: int, stop: int) -> Fetched | _Download:
        async with self._request("GET", url, Range=f"bytes={start}-{stop - 1}") as response:
            headers = response.headers
            size, version = range_in(headers)[1], version_in(headers)
            if response.status == 416:  # the file ends before the range starts
                return Fetched(b"", size if "content-range" in headers else start, None)
            if "content-range" in headers or (size is not None and size <= stop):
                return fetched(await response.read(), headers, start, stop)
            if response.status == 206:
                raise ConnectionError("the server sent a part of the file, and did not say which")
            if start == 0 and size is not None:
                return Fetched(await response.content.readexactly(stop), size, version)
            for download in list(_recent_downloads):
                if version and (download.url, download.version, download.size) == (url, version, size):
                    return download
            download = _Download(url, version)
            async for piece in response.content.iter_chunked(1 << 20):
                download.append(piece)
            if size is None or download.size == size:
                _recent_downloads.append(download)
            return download
