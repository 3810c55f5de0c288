"""An HTTP server for one site. No part of a request ever becomes a file path."""

import errno
import ipaddress
import json
import os
import select
import shutil
import socket
import socketserver
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from raykiln.errors import RaykilnError
from raykiln.runtime.progress import warn
from raykiln.viewer.site import CONTENT_TYPES, Site

DEFAULT_PORT = 7470
MAX_REQUEST_BYTES = 4096

FrameSource = Callable[[Any, Callable[[], bool]], tuple[bytes, dict[str, str]]]
"""(a page's request, whether it still waits) -> a PNG, and headers that describe it.

Raises ValueError for a bad request, and ConnectionError if the frame will never come.
"""


def is_known_host(header: str, listening_on: str) -> bool:
    """Whether a Host header names this server, and not a site whose name was pointed at it.

    The port is left out of it, so that a tunnel may use another.
    """
    try:
        name = urlsplit(f"//{header}").hostname
    except ValueError:
        return False
    if name is None:
        return False
    if _is_loopback(name) or name == listening_on.lower():
        return True
    if _is_loopback(listening_on):
        return False
    machine = socket.gethostname().lower()
    return _address(name) is not None or name in (machine, f"{machine}.local")


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def _is_loopback(host: str) -> bool:
    address = _address(host)
    return address.is_loopback if address else host == "localhost"


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 64
    allow_reuse_address = os.name != "nt"  # on Windows it would share a port that is in use

    def __init__(self, host: str, port: int, site: Site, frames: FrameSource | None) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.host = host
        self.site = site
        self.frames = frames
        super().__init__((host, port), _Handler)

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError | TimeoutError):  # a page that left
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    disable_nagle_algorithm = True
    timeout = 60

    def parse_request(self) -> bool:
        if not super().parse_request():
            return False
        if is_known_host(self.headers.get("Host", ""), self.server.host):
            return True
        self._refuse(HTTPStatus.FORBIDDEN, "Unknown host name. Use the address that was printed.")
        return False

    def do_GET(self) -> None:
        content = self.server.site.get(self.path.partition("?")[0][1:] or "index.html")
        if content is None:
            self._refuse(HTTPStatus.NOT_FOUND, "There is no such file.")
        elif isinstance(content, Path):
            self._send_file(content)
        elif isinstance(content, bytes):
            self._send(content, "application/octet-stream")
        else:
            self._send(json.dumps(content(), allow_nan=False).encode(), "application/json")

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "")
        if not length.isdecimal() or len(length) > 9 or int(length) > MAX_REQUEST_BYTES:
            self._refuse(HTTPStatus.BAD_REQUEST, f"Send at most {MAX_REQUEST_BYTES} bytes.")
            return
        body = self.rfile.read(int(length))
        if self.path != "/frame" or self.server.frames is None:
            self._refuse(HTTPStatus.NOT_FOUND, "There are no frames here.")
        # A browser lets no other site's page send this type without our consent.
        elif self.headers.get_content_type() != "application/json":
            self._refuse(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "Send application/json.")
        else:
            self._send_frame(self.server.frames, body)

    def _send_frame(self, frames: FrameSource, body: bytes) -> None:
        try:
            picture, headers = frames(json.loads(body), self._is_waiting)
        except (ValueError, RecursionError) as error:
            self._refuse(HTTPStatus.BAD_REQUEST, str(error))
        except RaykilnError as error:
            self._refuse(HTTPStatus.INTERNAL_SERVER_ERROR, str(error))
        else:
            self._send(picture, "image/png", headers)

    def _is_waiting(self) -> bool:
        """The request has been read, so all that can still arrive is the page hanging up."""
        return not select.select([self.connection], [], [], 0)[0]

    def _send_file(self, path: Path) -> None:
        try:
            file = path.open("rb")
        except OSError as error:
            self._refuse(HTTPStatus.NOT_FOUND, f"Cannot read {path.name}: {error.strerror}.")
            return
        with file:
            kind = CONTENT_TYPES.get(path.suffix, "application/octet-stream")
            self._begin(HTTPStatus.OK, kind, os.fstat(file.fileno()).st_size, {})
            shutil.copyfileobj(file, self.wfile, 1 << 20)

    def _send(self, body: bytes, kind: str, headers: dict[str, str] | None = None) -> None:
        self._begin(HTTPStatus.OK, kind, len(body), headers or {})
        self.wfile.write(body)

    def _refuse(self, status: HTTPStatus, reason: str) -> None:
        body = reason.encode(errors="replace")
        self._begin(status, "text/plain; charset=utf-8", len(body), {})
        self.wfile.write(body)

    def _begin(self, status: HTTPStatus, kind: str, length: int, headers: dict[str, str]) -> None:
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(length))
        self.send_header("Cache-Control", "no-store")
        self.send_header("X-Content-Type-Options", "nosniff")
        self.send_header("Cross-Origin-Resource-Policy", "same-origin")
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, format: str, *args: Any) -> None:
        pass


def _listen(host: str, port: int | None, site: Site, frames: FrameSource | None) -> _Server:
    try:
        return _Server(host, DEFAULT_PORT if port is None else port, site, frames)
    except (OSError, TypeError) as error:  # TypeError: a name that cannot be encoded
        if getattr(error, "errno", None) != errno.EADDRINUSE:
            cause = getattr(error, "strerror", None) or error
            raise RaykilnError(
                f"Cannot listen on {host}, port {port or DEFAULT_PORT}: {cause}. "
                "Check --host and --port."
            ) from error
        if port is not None:
            raise RaykilnError(
                f"Port {port} is in use. Give another --port, or leave it out to take a free one."
            ) from error
    return _listen(host, 0, site, frames)


@contextmanager
def serving(
    site: Site, host: str, port: int | None, frames: FrameSource | None = None
) -> Iterator[str]:
    """Serve from other threads while the block runs. Yields the page's URL."""
    with _listen(host, port, site, frames) as server:
        if not _is_loopback(host):
            warn(f"Everyone who can reach this machine at {host} can see the model.")
        threading.Thread(target=server.serve_forever, args=(0.2,), daemon=True).start()
        shown = "localhost" if host in ("", "0.0.0.0", "::") else host
        try:
            yield f"http://{f'[{shown}]' if ':' in shown else shown}:{server.server_address[1]}/"
        finally:
            server.shutdown()
