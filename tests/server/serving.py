"""Runs `reprise serve` on a free loopback port, and talks to it with the standard library alone."""

import http.client
import json
import os
import re
import signal
import socket
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = str(Path(os.environ.get("REPRISE_BIN", ROOT / "build/bin/reprise")).resolve())
MODELS = ROOT / "tests/fixtures/models"
REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PATIENCE = 120  # seconds after which the server is taken to hang
# A request with no limit of its own then lasts until it is stopped, so that no test races the model.
ENDLESS = ["--context", 1_000_000]


def completion(tokens=8, **fields):
    """A body for /v1/completions, greedy and exactly that long."""
    limit = tokens or ENDLESS[1]
    return {"prompt": "Once upon a time", "max_tokens": limit, "temperature": 0, "ignore_eos": True, **fields}


def read_all(client):
    return b"".join(iter(lambda: client.recv(1 << 16), b""))


def wait_until(condition):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return value


def events_of(lines):
    """The parsed data of server-sent events, without the closing [DONE]."""
    for line in lines:
        if line.startswith(b"data:") and line[5:].strip() != b"[DONE]":
            yield json.loads(line[5:])


@dataclass
class Response:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def events(self):
        return list(events_of(self.body.splitlines()))


class Client:
    def __init__(self, host, port):
        self.host, self.port = host, port

    def connect(self):
        return socket.create_connection((self.host, self.port), timeout=PATIENCE)

    def send(self, method, path, body=None, headers=None):
        """Returns the connection without waiting. A body other than bytes goes as JSON."""
        connection = http.client.HTTPConnection(self.host, self.port, timeout=PATIENCE)
        body = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        connection.request(method, path, body, {"Content-Type": "application/json", **(headers or {})})
        return connection

    def request(self, method, path, body=None, headers=None):
        connection = self.send(method, path, body, headers)
        try:
            response = connection.getresponse()
            return Response(response.status, response.headers, response.read())
        finally:
            connection.close()

    def get(self, path, headers=None):
        return self.request("GET", path, None, headers)

    def post(self, path, body, headers=None):
        return self.request("POST", path, body, headers)


class Server(Client):
    """`model` is a tiny family's name, a path, a hub name, or None beside --pipeline."""

    def __init__(self, *flags, model="llama", env=None, **options):
        named = [] if model is None else ["-m", MODELS / model if (MODELS / model).is_dir() else model]
        threads = [] if "--threads" in flags else ["--threads", 1]
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._killed = False
        self.process = subprocess.Popen(
            [PROGRAM, "serve", *map(str, [*named, "--port", 0, *threads, *flags])],
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            env={**os.environ, **(env or {})},
            **options,
        )
        self.url = wait_until(self._announced)
        super().__init__(urlsplit(self.url).hostname, urlsplit(self.url).port)

    def _announced(self):
        assert self.process.poll() is None, self.log
        match = re.search(r"Listening on (\S+)\n", self.log)
        return match and match[1]

    @property
    def log(self):
        return os.pread(self._log.fileno(), 1 << 24, 0).decode()

    def metrics(self, headers=None):
        """Each sample by its name with its labels, and their sum by the name alone."""
        samples = {}
        for line in self.get("/metrics", headers).body.decode().splitlines():
            if not line.startswith("#"):
                sample, value = line.rsplit(" ", 1)
                for name in {sample, sample.split("{")[0]}:
                    samples[name] = samples.get(name, 0) + float(value)
        return samples

    def await_load(self, running, waiting):
        def load():
            metrics = self.metrics()
            return metrics["vllm:num_requests_running"], metrics["vllm:num_requests_waiting"]

        wait_until(lambda: load() == (running, waiting))

    def stop(self, number=signal.SIGTERM):
        """Returns the exit code."""
        self.process.send_signal(number)
        return self.process.wait(PATIENCE)

    def kill(self):
        self._killed = True
        self.process.kill()
        self.process.wait()

    def close(self):
        """Fails if the server has crashed."""
        code = None if self._killed else self.process.poll()
        self.kill()
        log = self.log
        self._log.close()
        assert code is None or code >= 0, log
