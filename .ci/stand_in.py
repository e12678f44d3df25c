"""A stand-in for GitHub on loopback, over real TLS.

It poses as a proxy, so unmodified clients reach it under GitHub's name, with no root and no hook.
It forwards nothing. Its certificates are made with openssl and thrown away.
"""

import json
import os
import socket
import socketserver
import ssl
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

HOST = "api.github.com"
BRANCH = "SYNTHETIC-stand-in"
SCRATCH = tempfile.TemporaryDirectory()
FOLDER = Path(SCRATCH.name)

type Act = Callable[[socket.socket], object]


def head(*headers: str) -> bytes:
    return "\r\n".join(
        ["HTTP/1.1 200 OK", "Content-Type: application/json", *headers, "", ""]
    ).encode()


def answer(size: int = 7000) -> bytes:
    """A good reply with a body of this size, filled out with fields as GitHub's is."""
    fields = {"full_name": "psf/requests", "default_branch": BRANCH}
    filler = {f"url_{n:05}": f"https://{HOST}/{n:027}" for n in range(size // 70 - 1)}
    body = json.dumps(fields | filler).encode().ljust(size)
    assert len(body) == size
    return head(f"Content-Length: {size}", "Connection: close") + body


def send(data: bytes) -> Act:
    return lambda peer: peer.sendall(data)


def drip(first: bytes, piece: bytes = b"a", pause: float = 0.01) -> Act:
    """Send first, then piece until the client leaves, for 30 seconds at most."""

    def act(peer: socket.socket) -> None:
        peer.sendall(first)
        end = time.monotonic() + 30
        while time.monotonic() < end:
            peer.sendall(piece)
            time.sleep(pause)

    return act


def silence(peer: socket.socket) -> None:
    while peer.recv(65536):
        pass


def issue(name: str, *more: str) -> None:
    subprocess.run(
        ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256",
         "-nodes", "-days", "2", "-subj", f"/CN={name}", "-keyout", f"{name}.key",
         "-out", f"{name}.pem", *more],
        cwd=FOLDER, check=True, capture_output=True,
    )  # fmt: skip


@cache
def roots() -> str:
    """Make the CA. Its file has the system's roots too, so loading it takes the usual time."""
    issue("ca", "-addext", "keyUsage=critical,keyCertSign")
    system = ssl.create_default_context().get_ca_certs(binary_form=True)
    text = "".join(map(ssl.DER_cert_to_PEM_cert, system)) + (FOLDER / "ca.pem").read_text()
    (FOLDER / "roots.pem").write_text(text)
    return str(FOLDER / "roots.pem")


@cache
def server_context(name: str) -> ssl.SSLContext:
    roots()
    extensions = ("-addext", f"subjectAltName=DNS:{name}", "-addext", "basicConstraints=CA:FALSE")
    issue(name, "-CA", "ca.pem", "-CAkey", "ca.key", *extensions)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(FOLDER / f"{name}.pem", FOLDER / f"{name}.key")
    return context


def skip_request(peer: socket.socket) -> None:
    with peer.makefile("rb") as stream:
        while stream.readline().strip():
            pass


@contextmanager
def serve(act: Act, stage: str = "reply", name: str = HOST) -> Iterator[dict[str, str]]:
    """Yield the environment for a client. act takes over at "tunnel", "handshake" or "reply"."""
    tls = server_context(name)

    def handle(peer: socket.socket, *_: object) -> None:
        with suppress(OSError):
            peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            skip_request(peer)
            if stage != "tunnel":
                peer.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
            if stage == "handshake":
                peer.recv(65536)  # The client's hello.
            if stage != "reply":
                act(peer)
                return
            with tls.wrap_socket(peer, server_side=True) as secure:
                skip_request(secure)
                act(secure)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), handle) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield {
                "PATH": os.environ["PATH"],
                "HTTPS_PROXY": f"http://127.0.0.1:{server.server_address[1]}",
                "SSL_CERT_FILE": roots(),
                "REQUESTS_CA_BUNDLE": roots(),
            }
        finally:
            server.shutdown()
