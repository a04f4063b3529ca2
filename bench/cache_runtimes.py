"""Sends the same chat requests, one at a time, to Reprise and to llama-server."""

import argparse
import http.client
import json
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cache_traces import Request
from programs import run

ANSWER_TOKENS, CONTEXT, LOOPBACK, START_SECONDS = 4, 8192, "127.0.0.1", 120


@dataclass(frozen=True)
class Answer:
    prompt: str
    prompt_tokens: int
    computed: int
    first_token_ms: float
    reason: str = ""


@dataclass(frozen=True)
class Replay:
    answers: list[Answer]
    peak_bytes: int
    seconds: float


def replay_ours(arguments: argparse.Namespace, model: Path, requests: list[Request], *flags: object) -> Replay:
    """Runs the requests in a new process."""
    batch = {
        "batch_size": 1,
        "temperature": 0,
        "max_generate_length": ANSWER_TOKENS,
        "ignore_eos": True,
        "requests": [{"messages": request.messages} for request in requests],
    }
    shared = ["-m", model, "--threads", arguments.threads, "--kv", "f16", "--draft", "none"]
    sizes = ["--context", CONTEXT, "--memory", f"{arguments.memory}M"]
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump(batch, file)
        file.flush()
        done = run(arguments.reprise, "batch", file.name, "-o", "-", "--timing", *shared, *sizes, *flags)
    answers = [
        Answer(
            response["formatted_complete_request"],
            response["prompt_tokens"],
            response["cache"]["computed_tokens"],
            response["time_to_first_token_ms"],
            response["cache"]["reason"],
        )
        for response in json.loads(done.output)["responses"]
    ]
    return Replay(answers, done.peak_bytes, done.seconds)


@dataclass(frozen=True)
class Server:
    port: int
    pid: int

    def call(self, path: str, body: object = None) -> Any:
        with closing(http.client.HTTPConnection(LOOPBACK, self.port, timeout=600)) as connection:
            if body is None:
                connection.request("GET", path)
            else:
                connection.request("POST", path, json.dumps(body), {"Content-Type": "application/json"})
            response = connection.getresponse()
            if response.status != 200:
                raise ConnectionError(f"the server answered {path} with {response.read()!r}")
            return json.load(response)


class Peer(Server):
    def is_ready(self) -> bool:
        try:
            return bool(self.call("/health"))
        except ConnectionError:
            return False

    def tokenize(self, prompt: str) -> list[int]:
        return list(self.call("/tokenize", {"content": prompt, "add_special": True})["tokens"])

    def answer(self, request: Request) -> Answer:
        body = {"messages": request.messages, "temperature": 0, "max_tokens": ANSWER_TOKENS, "ignore_eos": True}
        response = self.call("/v1/chat/completions", body)
        prompt = self.call("/apply-template", body)["prompt"]
        timings = (response["timings"][key] for key in ("prompt_n", "prompt_ms"))
        return Answer(prompt, response["usage"]["prompt_tokens"], *timings)

    def replay(self, requests: list[Request]) -> Replay:
        start = time.perf_counter()
        answers = [self.answer(request) for request in requests]
        status = Path(f"/proc/{self.pid}/status").read_text()
        return Replay(answers, int(status.split("VmHWM:")[1].split()[0]) * 1024, time.perf_counter() - start)


@contextmanager
def serve_ours(arguments: argparse.Namespace, flags: Sequence[object]) -> Iterator[Server]:
    words = [str(word) for word in (arguments.reprise, "serve", "--port", 0, *flags)]
    with subprocess.Popen(words, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        try:
            said = ""
            for line in process.stderr or []:
                said += line
                if line.startswith("Listening on"):
                    break
            else:
                sys.exit(f"error: {' '.join(words)} failed:\n{said}")
            yield Server(int(said.rsplit(":", 1)[1]), process.pid)
        finally:
            process.kill()


@contextmanager
def serve_peer(arguments: argparse.Namespace, model: Path, flags: list[str]) -> Iterator[Peer]:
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
            peer, deadline = Peer(port, process.pid), time.monotonic() + START_SECONDS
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
