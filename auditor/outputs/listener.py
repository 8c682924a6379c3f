"""An HTTP server on which a slow or idle client does not delay other clients.

A worker pool stalls once such clients fill it. `/healthz` then times out, and the daemon is restarted.
"""

import socket
import ssl
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any, NamedTuple
from urllib.parse import parse_qs

from auditor.logs import log

MAX_CONNECTIONS = 128
IDLE_TIMEOUT_SECONDS = 30
MAX_BODY_BYTES = 65_536
TEXT_CONTENT_TYPE, JSON_CONTENT_TYPE = "text/plain; charset=utf-8", "application/json"


class HttpRequest(NamedTuple):
    method: str  # GET or POST. A HEAD arrives as GET, and the response body is omitted
    path: str
    query: Mapping[str, list[str]]
    authorization: str


class HttpResponse(NamedTuple):
    status: HTTPStatus
    headers: Mapping[str, str]
    body: bytes


HttpApplication = Callable[[HttpRequest], HttpResponse]


class HttpListener(ThreadingTCPServer):
    """Serves each connection on its own thread. Above `MAX_CONNECTIONS`, the oldest one is closed."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = MAX_CONNECTIONS

    def __init__(
        self, host: str, port: int, tls: ssl.SSLContext | None, application: HttpApplication
    ) -> None:
        if host == "::" and not socket.has_dualstack_ipv6():  # "::" means all addresses, IPv4 and IPv6
            host = "0.0.0.0"
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.application, self._tls_context = application, tls
        self._open_connections: list[socket.socket] = []
        self._lock = threading.Lock()
        super().__init__((host, port), _HttpRequestHandler)

    @property
    def address(self) -> str:
        host, port = self.socket.getsockname()[:2]
        return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"

    def get_request(self) -> tuple[socket.socket, Any]:
        connection, peer = self.socket.accept()
        if self._tls_context:  # the handshake is left to the connection's own thread
            connection = self._tls_context.wrap_socket(
                connection, server_side=True, do_handshake_on_connect=False
            )
        with self._lock, suppress(OSError):
            self._open_connections.append(connection)
            if len(self._open_connections) > MAX_CONNECTIONS:
                # SSLSocket.shutdown would let the rest of a response be sent unencrypted.
                socket.socket.shutdown(self._open_connections.pop(0), socket.SHUT_RDWR)
        return connection, peer

    def close_request(self, request: Any) -> None:
        with self._lock, suppress(ValueError):
            self._open_connections.remove(request)
        request.close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):  # an OSError means that the client disconnected
            log.exception("http_failed")


class _HttpRequestHandler(BaseHTTPRequestHandler):
    """Handles one request. Methods other than GET, HEAD and POST get 501."""

    server: HttpListener
    timeout = IDLE_TIMEOUT_SECONDS
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        self._write_response(self._dispatch_request("GET"))

    do_HEAD = do_GET

    def do_POST(self) -> None:
        """Discards the body, which no route uses: closing with unread bytes would reset the connection."""
        length = self.headers.get("Content-Length", "0").strip()
        if not (length.isdecimal() and len(length) < 10 and int(length) <= MAX_BODY_BYTES):
            self._write_response(
                HttpResponse(HTTPStatus.BAD_REQUEST, {"Content-Type": TEXT_CONTENT_TYPE}, b"send no body\n")
            )
            return
        self.rfile.read(int(length))
        self._write_response(self._dispatch_request("POST"))

    def _dispatch_request(self, method: str) -> HttpResponse:
        path, _, query = self.path.partition("?")
        fields = parse_qs(query, keep_blank_values=True)
        return self.server.application(
            HttpRequest(method, path, fields, self.headers.get("Authorization", ""))
        )

    def _write_response(self, response: HttpResponse) -> None:
        status, headers, body = response
        self.send_response_only(status)
        for name, value in {**headers, "Content-Length": str(len(body))}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, format: str, *arguments: Any) -> None:
        """Logs nothing: the request line is client input, and may hold a token."""
