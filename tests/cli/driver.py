"""Runs the program as a user would: through pipes, in the background, or on a terminal."""

import json
import os
import pty
import re
import select
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = str(Path(os.environ.get("REPRISE_BIN", ROOT / "build/bin/reprise")).resolve())
FIXTURES = ROOT / "tests/fixtures"
LLAMA, QWEN2, GPT2 = (FIXTURES / "models" / family for family in ("llama", "qwen2", "gpt2"))
EXPECTED = json.loads((FIXTURES / "cli/expected.json").read_text())

TINY = ["-m", LLAMA]
EXACT = [*TINY, "--weights", "stored", "--kv", "f32"]
# An answer that lasts until it is stopped, so that no test races the model.
ENDLESS = ["--ignore-eos", "--context", 1_000_000]
PATIENCE = 120  # seconds after which the program is taken to hang

STARTED: list[subprocess.Popen[bytes]] = []


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self) -> Any:
        return json.loads(self.out)


def start(*arguments: Any, **options: Any) -> subprocess.Popen[bytes]:
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    STARTED.append(subprocess.Popen([PROGRAM, *map(str, arguments)], **options))
    return STARTED[-1]


def finish(process: subprocess.Popen[bytes], code: int, stdin: bytes | None = None) -> Outcome:
    out, err = process.communicate(stdin, timeout=PATIENCE)
    outcome = Outcome(process.returncode, (out or b"").decode(), err.decode())
    assert outcome.code == code, outcome
    return outcome


def reprise(*arguments: Any, stdin: str | bytes = b"", code: int = 0, **options: Any) -> Outcome:
    process = start(*arguments, stdin=subprocess.PIPE, **options)
    return finish(process, code, stdin.encode() if isinstance(stdin, str) else stdin)


def user(text: str) -> list[dict[str, str]]:
    return [{"role": "user", "content": text}]


def write_batch(requests: list[Any], **top_level: Any) -> None:
    Path("in.json").write_text(
        json.dumps({"temperature": 0, "max_generate_length": 6, **top_level, "requests": requests})
    )


def read_responses(path: str = "out.json") -> list[Any]:
    text = Path(path).read_bytes()
    return (
        [json.loads(line) for line in text.splitlines()] if path.endswith(".jsonl") else json.loads(text)["responses"]
    )


class Terminal:
    """The program with a pseudo-terminal as its own, so that a typed Ctrl-C is a signal."""

    def __init__(self, *arguments: Any) -> None:
        self.master, slave = pty.openpty()
        name = os.ttyname(slave)
        self.process = start(
            *arguments,
            stdin=slave,
            stdout=slave,
            stderr=slave,
            start_new_session=True,
            preexec_fn=lambda: os.close(os.open(name, os.O_RDWR)),
        )
        os.close(slave)
        self.unread = b""

    def type(self, keys: str) -> None:
        os.write(self.master, keys.encode())

    def expect(self, pattern: str) -> re.Match[bytes]:
        """Waits for the pattern, and passes over the output up to its end."""
        deadline = time.monotonic() + PATIENCE
        while not (match := re.search(pattern.encode(), self.unread, re.DOTALL)):
            assert self._read(deadline), f"no {pattern!r} in {self.unread!r}"
        self.unread = self.unread[match.end() :]
        return match

    def finish(self, code: int = 0) -> str:
        deadline = time.monotonic() + PATIENCE
        while self._read(deadline):
            pass
        assert self.process.wait(1) == code, self.unread
        os.close(self.master)
        return self.unread.decode()

    def _read(self, deadline: float) -> bool:
        if not select.select([self.master], [], [], max(0, deadline - time.monotonic()))[0]:
            return False
        try:
            piece = os.read(self.master, 1 << 16)
        except OSError:  # the program has ended
            return False
        self.unread += piece
        return bool(piece)
