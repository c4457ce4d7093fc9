"""Remote stores on loopback, for the real clients: a web server, moto's S3, and a Hub.

Each server starts once in a process. A test gets an empty folder on one, with counters and faults of its own.
"""

import hashlib
import itertools
import json
import socket
import threading
from dataclasses import dataclass
from email.utils import formatdate
from functools import cache, partial
from html import escape
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qs, quote, unquote, urlsplit

import pytest

from fastbpe._documents import retries

KINDS = ("http", "s3", "hf")
SECRET = "dummy-secret-0123"
_stores = {}
_ports = set()
_numbers = itertools.count()


class Request(NamedTuple):
    method: str
    name: str | None  # of a file within the store; None for a listing
    range: str | None


@dataclass
class _Fault:
    kind: object
    times: float
    after: int
    name: str
    method: str | None


class Store:
    """A folder on a server.

    Attributes:
        url, options: The folder, and its `storage_options`. The environment has them too.
        sent: The bytes of files that the server has sent.
        requests: What it was asked.
        ranges, validators: Whether a web server honours Range, and sends an ETag and a date.
        listing: The status that a web server gives for a folder. With 200 it sends an index page.
        signature: A query that a web server demands, on GET alone.
    """

    def __init__(self, kind):
        self.kind, self.name = kind, f"store-{next(_numbers)}"
        self.endpoint = f"http://127.0.0.1:{_server(kind).server_port}"
        self.url, self.options = {
            "http": (f"{self.endpoint}/{self.name}", {}),
            "s3": (f"s3://{self.name}", {"endpoint_url": self.endpoint, "key": "dummy", "secret": SECRET}),
            "hf": (f"hf://datasets/tests/{self.name}", {"endpoint": self.endpoint, "token": SECRET}),
        }[kind]
        self.ranges = self.validators = True
        self.listing, self.signature = 200, None
        self.files, self.faults = {}, []
        self.lock, self.closed = threading.Lock(), threading.Event()
        self.reset()
        _stores[self.name] = self
        if kind == "s3":
            _moto("PUT", f"/{self.name}")

    def reset(self):
        self.sent, self.requests = 0, []

    def put(self, name, content):
        content = content.encode() if isinstance(content, str) else bytes(content)
        if self.kind == "s3":
            _moto("PUT", f"/{self.name}/{quote(name)}", body=content)
        else:
            self.files[name] = content, hashlib.sha256(content).hexdigest()
        return f"{self.url}/{name}"

    def put_folder(self, folder, prefix=""):
        for path in Path(folder).rglob("*"):
            if path.is_file():
                self.put(prefix + path.relative_to(folder).as_posix(), path.read_bytes())
        return f"{self.url}/{prefix}".rstrip("/")

    def delete(self, name):
        if self.kind == "s3":
            _moto("DELETE", f"/{self.name}/{quote(name)}")
        else:
            del self.files[name]

    def fail(self, kind, times=1, *, after=0, name="", method=None):
        """Spoils `times` requests, following `after` good ones, among those whose path ends in `name`.

        `kind` is a status, "drop" (no answer), "cut" (half the body), "stall" (silence after half the body),
        "short" (half the range, honestly labelled), or a function to call before a good answer.
        """
        self.faults.append(_Fault(kind, times, after, name, method))

    def opened(self):
        """The names of the files that bytes were asked of."""
        return {request.name for request in self.requests if request.method == "GET" and request.name}

    def fault_for(self, method, path):
        with self.lock:
            for fault in self.faults:
                if fault.times and path.endswith(fault.name) and fault.method in (None, method):
                    fault.after -= 1
                    if fault.after < 0:
                        fault.times -= 1
                        return fault.kind
        return None

    def close(self):
        self.closed.set()
        del _stores[self.name]

    def below(self, folder):
        """The paths in a folder, relative to it."""
        prefix = f"{folder}/" if folder else ""
        return sorted(name.removeprefix(prefix) for name in list(self.files) if name.startswith(prefix))


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        address = urlsplit(self.path)
        self.query, self.body = address.query, self.read_body()
        before, mark, rest = unquote(address.path).partition("/store-")
        number, _, self.within = rest.partition("/")
        self.route, self.store = before, _stores.get(mark[1:] + number)
        if self.store is None:
            return self.answer(404, {"X-Error-Code": "RepoNotFound"}, b"", None)
        name = self.file_name()
        self.store.requests.append(Request(self.command, name, self.headers["Range"]))
        fault = self.store.fault_for(self.command, unquote(address.path))
        if callable(fault):
            fault()
        if fault == "short" and self.headers["Range"]:
            first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
            self.headers.replace_header("Range", f"bytes={first}-{(first + last) // 2}")
        status, headers, body = (fault, {}, b"") if isinstance(fault, int) else self.respond()
        if name and self.command == "GET" and status in (200, 206):
            with self.store.lock:
                self.store.sent += len(body)
        return self.answer(status, headers, body, fault)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = serve

    def read_body(self):
        return self.rfile.read(int(self.headers["Content-Length"] or 0))

    def answer(self, status, headers, body, fault):
        broken = fault in ("drop", "cut", "stall")
        if not broken or (fault != "drop" and body and self.command != "HEAD"):
            self.send_response_only(status)
            for key, value in {"Content-Length": len(body), **headers}.items():
                self.send_header(key, str(value))
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(body[: len(body) // 2] if broken else body)
        if fault == "stall":
            self.store.closed.wait()
        if broken:
            self.close_connection = True
            self.connection.shutdown(socket.SHUT_RDWR)

    def content(self, content, headers):
        wanted = self.headers["Range"]
        if not wanted or not self.store.ranges:
            return 200, headers, content
        first, last = wanted.removeprefix("bytes=").split("-")
        first, last = int(first), min(int(last or len(content)), len(content) - 1)
        if first > last:
            return 416, {"Content-Range": f"bytes */{len(content)}"}, b""
        headers["Content-Range"] = f"bytes {first}-{last}/{len(content)}"
        return 206, headers, memoryview(content)[first : last + 1]

    def log_message(self, *arguments):
        pass


class _Web(_Handler):
    def file_name(self):
        return self.within if self.within in self.store.files else None

    def respond(self):
        store = self.store
        if store.signature and (self.query != store.signature or self.command != "GET"):
            return 403, {}, b""
        if self.within in store.files:
            content, digest = store.files[self.within]
            validators = {"ETag": f'"{digest}"', "Last-Modified": formatdate(0, usegmt=True)}
            return self.content(content, validators if store.validators else {})
        names = {"".join(name.partition("/")[:2]) for name in store.below(self.within.rstrip("/"))}
        if self.within and not names:
            return 404, {}, b""
        if store.listing != 200:
            return store.listing, {}, b""
        if not urlsplit(self.path).path.endswith("/"):
            return 301, {"Location": f"{urlsplit(self.path).path}/?{self.query}".rstrip("?")}, b""
        links = ["?C=N;O=D", "../", "/", *map(quote, sorted(names))]  # as Apache's pages have
        page = "".join(f'<a href="{link}">{escape(unquote(link))}</a>\n' for link in links)
        return 200, {"Content-Type": "text/html"}, f"<!DOCTYPE html>\n{page}".encode()


class _S3(_Handler):
    def file_name(self):
        return self.within or None

    def respond(self):
        response = _moto(self.command, self.path, dict(self.headers), self.body)
        headers = {key: value for key, value in response.headers if key.lower() != "content-length"}
        body = response.get_data()
        length = response.headers.get("Content-Length", 0) if self.command == "HEAD" else len(body)
        return response.status_code, {**headers, "Content-Length": length}, body


class _Hub(_Handler):
    """The routes that HfFileSystem reads. As on the Hub, large files are in LFS, behind a redirect."""

    def file_name(self):
        return self.within if self.route == "/lfs" else self.within.partition("resolve/main/")[2] or None

    def respond(self):
        action, _, path = (*self.within.split("/", 2), "", "")[:3]
        missing = 404, {"X-Error-Code": "EntryNotFound"}, b""
        if name := self.file_name():
            return self.download(name) if name in self.store.files else missing
        if action == "tree":
            names = self.store.below(path)
            if path and not names:
                return missing
            depth = None if "recursive=true" in self.query.lower() else 1
            parts = (name.split("/")[:depth] for name in names)
            paths = {"/".join(part[:count]) for part in parts for count in range(1, len(part) + 1)}
            reply = [self.describe(f"{path}/{name}".lstrip("/")) for name in sorted(paths)]
        elif action == "paths-info":
            paths = parse_qs(self.body.decode())["paths"]
            reply = [
                self.describe(path) for path in paths if path in self.store.files or self.store.below(path)
            ]
        else:
            reply = {"id": f"tests/{self.store.name}", "sha": "0" * 40}
        return 200, {"Content-Type": "application/json"}, json.dumps(reply).encode()

    def describe(self, path):
        if path not in self.store.files:
            return {"type": "directory", "path": path, "oid": "0" * 40}
        content, digest = self.store.files[path]
        entry = {"type": "file", "path": path, "size": len(content), "oid": digest[:40]}
        lfs = {"oid": digest, "size": len(content), "pointerSize": 130}
        return {**entry, "lfs": lfs} if len(content) > 10_000 else entry

    def download(self, name):
        content, digest = self.store.files[name]
        if self.route == "/lfs" or "lfs" not in self.describe(name):
            return self.content(
                content, {"ETag": f'"{digest[::-1] if self.route == "/lfs" else digest[:40]}"'}
            )
        return 302, {"Location": f"/lfs/{self.store.name}/{quote(name)}", "X-Linked-ETag": f'"{digest}"'}, b""


class _Server(ThreadingHTTPServer):
    request_queue_size = 64

    def handle_error(self, request, client_address):
        """Clients hang up on the faults."""


@cache
def _server(kind):
    server = _Server(("127.0.0.1", 0), {"http": _Web, "s3": _S3, "hf": _Hub}[kind])
    _ports.add(server.server_port)
    threading.Thread(target=partial(server.serve_forever, 60), daemon=True).start()
    return server


@cache
def _moto_client():
    return pytest.importorskip("moto.server").create_backend_app("s3").test_client(use_cookies=False)


def _moto(method, path, headers=None, body=b""):
    headers = headers or {"Authorization": "dummy", "Content-Type": "application/octet-stream"}
    return _moto_client().open(path, method=method, headers=headers, data=body)


def _on_loopback(look_up, host, port, *arguments, **options):
    """huggingface_hub copies its endpoint on import. A copy that was not patched must not connect."""
    assert host == "127.0.0.1" and port in _ports, f"a client tried to reach {host}:{port}"
    return look_up(host, port, *arguments, **options)


def open_store(kind, monkeypatch):
    """A new store, with an environment that keeps the clients on loopback. Close it after the test."""
    store = Store(kind)
    environment = {"no_proxy": "127.0.0.1", "NO_PROXY": "127.0.0.1", "AWS_EC2_METADATA_DISABLED": "true"}
    if kind == "s3":
        environment |= {"AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": SECRET}
        environment |= {"AWS_ENDPOINT_URL": store.endpoint, "AWS_DEFAULT_REGION": "us-east-1"}
    if kind == "hf":
        environment |= {"HF_ENDPOINT": store.endpoint, "HF_TOKEN": SECRET, "HF_HUB_OFFLINE": "0"}
        environment |= {"HF_HUB_DISABLE_TELEMETRY": "1"}
        constants = pytest.importorskip("huggingface_hub.constants")
        template = store.endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", store.endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(socket, "getaddrinfo", partial(_on_loopback, socket.getaddrinfo))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(retries, "FIRST_WAIT", 0.001)
    return store


def _fixture(name, kinds):
    @pytest.fixture(name=name, params=kinds)
    def fixture(request, monkeypatch):
        store = open_store(request.param, monkeypatch)
        yield store
        store.close()

    return fixture


store = _fixture("store", KINDS)
web = _fixture("web", ["http"])
s3 = _fixture("s3", ["s3"])
hub = _fixture("hub", ["hf"])
