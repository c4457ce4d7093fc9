"""An HTTP server on loopback, as a fixture."""

import http.server
import threading
from functools import partial

import pytest


class Handler(http.server.BaseHTTPRequestHandler):
    """Answers from `server.routes`: a path's bytes, or a function that takes this handler."""

    def do_GET(self):
        self.server.requests.append(self.path)
        route = self.server.routes.get(self.path, self.server.otherwise)
        if callable(route):
            route(self)
        else:
            self.answer(200, route)

    do_HEAD = do_GET

    def answer(self, status, body=b"", headers=()):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        running.routes, running.requests = {}, []
        running.otherwise = lambda handler: handler.answer(404)
        running.url = f"http://127.0.0.1:{running.server_port}"
        thread = threading.Thread(target=partial(running.serve_forever, 0.01))
        thread.start()
        yield running
        running.shutdown()
        thread.join()
