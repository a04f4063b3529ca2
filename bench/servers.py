"""Starts `reprise serve` or llama-server on this machine, calls it, and reads what its process uses."""

import argparse
import ctypes
import http.client
import json
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

LOOPBACK, START_SECONDS = "127.0.0.1", 120


@dataclass(frozen=True)
class Server:
    port: int
    pid: int

    @contextmanager
    def open(self, path: str, body: object = None) -> Iterator[http.client.HTTPResponse]:
        """Leaving before the response's end cancels the request."""
        with closing(http.client.HTTPConnection(LOOPBACK, self.port, timeout=600)) as connection:
            if body is None:
                connection.request("GET", path)
            else:
                connection.request("POST", path, json.dumps(body), {"Content-Type": "application/json"})
            with connection.getresponse() as response:
                if response.status != 200:
                    raise ConnectionError(f"the server answered {path} with {response.read()!r}")
                yield response

    def call(self, path: str, body: object = None) -> Any:
        with self.open(path, body) as response:
            return json.load(response)

    def metrics(self) -> dict[str, float]:
        with self.open("/metrics") as response:
            lines = (line.rsplit(" ", 1) for line in response.read().decode().splitlines() if line[0] != "#")
            return {name: float(value) for name, value in lines}

    def is_ready(self) -> bool:
        try:
            return bool(self.call("/health"))
        except ConnectionError:
            return False

    def status(self, key: str) -> int:
        """A figure of the kernel's on the process. Sizes are in KiB."""
        return int(Path(f"/proc/{self.pid}/status").read_text().split(f"{key}:")[1].split()[0])

    def processor_seconds(self) -> float:
        clock = ctypes.c_int()
        if ctypes.CDLL(None).clock_getcpuclockid(self.pid, ctypes.byref(clock)) != 0:
            sys.exit("error: the server has ended.")
        return time.clock_gettime(clock.value)


def post(path: str, body: object, *headers: str, length: int | None = None) -> bytes:
    """A request's bytes. A body other than bytes goes as JSON, and `length` is declared in place of its own."""
    content = body if isinstance(body, bytes) else json.dumps(body, separators=(",", ":")).encode()
    lines = [f"POST {path} HTTP/1.1", f"Host: {LOOPBACK}", f"Content-Length: {length or len(content)}", *headers]
    return "\r\n".join([*lines, "", ""]).encode() + content


@contextmanager
def serve_ours(arguments: argparse.Namespace, flags: Sequence[object]) -> Iterator[Server]:
    words = [str(word) for word in (arguments.reprise, "serve", "--port", 0, *flags)]
    with subprocess.Popen(words, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        # What it says later is passed on, since a full pipe would stop it.
        passing_on = threading.Thread(target=shutil.copyfileobj, args=(process.stderr, sys.stderr))
        try:
            said = ""
            for line in process.stderr or []:
                said += line
                if line.startswith("Listening on"):
                    break
            else:
                sys.exit(f"error: {' '.join(words)} failed:\n{said}")
            passing_on.start()
            yield Server(int(said.rsplit(":", 1)[1]), process.pid)
        finally:
            process.kill()
            if passing_on.is_alive():
                passing_on.join()


@contextmanager
def serve_peer(arguments: argparse.Namespace, model: Path, flags: list[str]) -> Iterator[Server]:
    with socket.create_server((LOOPBACK, 0)) as free:
        port = free.getsockname()[1]
    program = arguments.peer / "llama-server"
    local = ["--host", LOOPBACK, "--port", port, "--offline", "--no-ui"]
    # Its prompt cache alone may take the whole limit, so it never evicts for want of memory that we had.
    sizes = ["-t", arguments.threads, "-ctk", "f16", "-ctv", "f16", "--cache-ram", arguments.memory]
    words = [str(word) for word in (program, "-m", model, *local, *sizes, *flags)]
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        try:
            process = subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        except OSError as error:
            sys.exit(f"error: cannot run {program}: {error.strerror}. Build it with -DLLAMA_BUILD_SERVER=ON.")
        try:
            peer, deadline = Server(port, process.pid), time.monotonic() + START_SECONDS
            while not peer.is_ready():
                if process.poll() is not None or time.monotonic() > deadline:
                    raise ConnectionError("it did not start")
                time.sleep(0.05)
            yield peer
        except OSError as error:
            log.seek(0)
            sys.exit(f"error: {' '.join(words)} failed: {error}\n{log.read()[-2000:]}")
        finally:
            process.kill()
            process.wait()
