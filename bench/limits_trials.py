"""Gives the command or a server one input under a memory cap, and says how that ended."""

import argparse
import http.client
import os
import resource
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from programs import MIB
from servers import LOOPBACK, Server, serve_ours

CAP = 512 * MIB
PATIENCE = 20  # seconds after which the program is taken to hang
# The cap also counts pages that are only reserved, so the pools are kept small.
SMALL = ("--device", "cpu", "--threads", 1, "--cache-pages", 256)


@dataclass(frozen=True)
class Command:
    words: Sequence[object]
    stdin: Path = Path(os.devnull)
    status: int = 1
    hub_reply: bytes = b""  # what a hub on this machine answers to everything; without it the command is offline


@dataclass(frozen=True)
class Call:
    flags: tuple[object, ...]  # of the server; calls with the same flags share one
    request: bytes
    status: int = 400
    held: Sequence[bytes] = ()  # requests that are under way when this one comes


@dataclass(frozen=True)
class Case:
    past: str
    says: str  # the words of the refusal that name the limit
    make: Callable[[Path], Command | Call]  # may write files into this empty folder


@dataclass(frozen=True)
class Outcome:
    seconds: float
    fault: str  # empty where the input was refused as it should be


@contextmanager
def hub(reply: bytes) -> Iterator[str]:
    """Its listings have no last page."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            body = b"[]" if "/tree/" in self.path else reply
            head = f'HTTP/1.0 200 OK\r\nLink: <{url}{self.path}>; rel="next"\r\nContent-Length: {len(body)}\r\n\r\n'
            with suppress(ConnectionError):
                self.wfile.write(head.encode() + body)

    with HTTPServer((LOOPBACK, 0), Handler) as server:
        url = f"http://{LOOPBACK}:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield url
        finally:
            server.shutdown()


class Trials(ExitStack):
    def __init__(self, reprise: Path) -> None:
        super().__init__()
        self.reprise = reprise
        self.servers: dict[tuple[object, ...], Server] = {}

    def attempt(self, case: Case) -> Outcome:
        with tempfile.TemporaryDirectory() as folder:
            given = case.make(Path(folder))
            seconds, status, said = self.call(given) if isinstance(given, Call) else self.command(given, Path(folder))
        if status == given.status and case.says in said:
            return Outcome(seconds, "")
        return Outcome(seconds, f'expected status {given.status} and "{case.says}", but got {status}: {said[-400:]}')

    def command(self, given: Command, folder: Path) -> tuple[float, int | None, str]:
        words = [str(word) for word in ("prlimit", f"--data={CAP}", "--", self.reprise, *given.words)]
        own = {"PATH": os.environ["PATH"], "HOME": str(folder)}
        own |= {"HF_ENDPOINT": self.enter_context(hub(given.hub_reply))} if given.hub_reply else {"HF_HUB_OFFLINE": "1"}
        start = time.perf_counter()
        try:
            with given.stdin.open("rb") as stdin:
                done = subprocess.run(words, stdin=stdin, capture_output=True, cwd=folder, env=own, timeout=PATIENCE)
        except subprocess.TimeoutExpired:
            return PATIENCE, None, "it did not end"
        return time.perf_counter() - start, done.returncode, done.stderr.decode(errors="replace").strip()

    def server(self, flags: tuple[object, ...]) -> Server:
        if flags not in self.servers:
            server = self.enter_context(serve_ours(argparse.Namespace(reprise=self.reprise), [*SMALL, *flags]))
            resource.prlimit(server.pid, resource.RLIMIT_DATA, (CAP, CAP))
            self.servers[flags] = server
        return self.servers[flags]

    def call(self, given: Call) -> tuple[float, int | None, str]:
        server = self.server(given.flags)
        with ExitStack() as stack:

            def send(request: bytes) -> socket.socket:
                client = stack.enter_context(socket.create_connection((LOOPBACK, server.port), PATIENCE))
                with suppress(ConnectionError):  # the refusal may come before the end
                    client.sendall(request)
                return client

            for request in given.held:
                send(request).recv(1)
            start = time.perf_counter()
            try:
                with closing(http.client.HTTPResponse(send(given.request))) as response:
                    response.begin()
                    return time.perf_counter() - start, response.status, response.read().decode(errors="replace")
            except (OSError, http.client.HTTPException) as error:
                del self.servers[given.flags]
                return time.perf_counter() - start, None, repr(error)
