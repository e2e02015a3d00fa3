"""The API's client, against a server that breaks off its answers as one that is killed does."""

from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread
from urllib.parse import parse_qs, urlsplit

import pytest

from notebook_platform.base.errors import NbpError
from notebook_platform.service.remote.connection import Connection

BODY = b'["one", "two"]'


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch):
    monkeypatch.setenv("NO_PROXY", "*")


@contextmanager
def cutting(*lengths):
    """Gives a connection whose answers end after so many bytes each. `None` is a whole one."""
    left = list(lengths)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            [start] = parse_qs(urlsplit(self.path).query).get("start", [0])
            length = left.pop(0)
            self.wfile.write(
                b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nConnection: close\r\n\r\n"
            )
            for byte in BODY[int(start) :][:length]:
                self.wfile.write(b"1\r\n%c\r\n" % byte)
            if length is None:
                self.wfile.write(b"0\r\n\r\n")

        do_POST = do_GET

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield Connection(f"http://127.0.0.1:{server.server_port}", "token")
        finally:
            server.shutdown()
    assert left == []


def test_a_cut_answer_is_asked_for_again_only_if_that_is_safe():
    with cutting(None, 3, None, 3, None, 3) as connection:
        assert connection.get("/me") == connection.get("/runs") == ["one", "two"]
        assert connection.change("POST", "/runs", key="k") == ["one", "two"]
        with pytest.raises(NbpError, match="does not answer"):
            connection.change("POST", "/runs")


def test_a_cut_log_goes_on_where_it_stopped():
    with cutting(3, 0, 4, None) as connection:
        assert b"".join(connection.pieces("/log", 1)) == BODY[1:]
    with cutting(*[0] * 5) as connection, pytest.raises(NbpError, match="keeps breaking off"):
        list(connection.pieces("/log", 0))
