"""What the benchmarks share: their flags, running a program, and printing a table."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
MIB = 1 << 20
Response = dict[str, Any]


@dataclass(frozen=True)
class Run:
    output: str
    seconds: float
    peak_bytes: int
    log: str  # its standard error
    processor_seconds: float


def run(*command: object) -> Run:
    """Runs a program to its end. A failure ends the benchmark with what the program said."""
    words = [str(word) for word in command]
    with tempfile.TemporaryFile("w+", errors="replace") as out, tempfile.TemporaryFile("w+", errors="replace") as err:
        start = time.perf_counter()
        try:
            process = subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=out, stderr=err)
        except OSError as error:
            sys.exit(f"error: cannot run {words[0]}: {error.strerror}. Build it first, or check --peer and --reprise.")
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        out.seek(0)
        err.seek(0)
        if process.returncode != 0:
            sys.exit(f"error: {' '.join(words)} failed:\n{err.read()[-2000:]}")
        return Run(out.read(), seconds, usage.ru_maxrss * 1024, err.read(), usage.ru_utime + usage.ru_stime)


def run_batch(program: Path, batch: Mapping[str, object], *flags: object) -> tuple[list[Response], Run]:
    """The responses to a batch file, with their timings."""
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump(batch, file)
        file.flush()
        done = run(program, "batch", file.name, "-o", "-", "--timing", *flags)
    return json.loads(done.output)["responses"], done


def common_parser(description: str | None, program: str = "reprise", peer: str = "") -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    if peer:
        parser.add_argument("--peer", type=Path, required=True, help=f"the bin folder of a native build of {peer}")
    parser.add_argument("--reprise", type=Path, default=ROOT / "build/bin" / program, help="our program")
    parser.add_argument("--work", type=Path, default=ROOT / "build/bench", help="where files are kept between runs")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)), help="for every runtime")
    return parser


def made_once(target: Path, make: Callable[[Path], object]) -> Path:
    """A file that is kept between runs. An interrupted run leaves no half of it."""
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_suffix(".partial")
        partial.unlink(missing_ok=True)
        make(partial)
        partial.rename(target)
    return target


def seeded_shape(shape: str, target: Path, *options: str) -> Path:
    """Written by a process of its own, since a child's peak memory starts from its parent's."""
    script = Path(__file__).with_name("make_shape.py")
    return made_once(target, lambda partial: run(sys.executable, script, shape, partial, *options))


def quantized_by_peer(peer: Path, source: Path, kind: str, target: Path) -> Path:
    return made_once(target, lambda partial: run(peer / "llama-quantize", source, partial, kind))


def print_row(*cells: object) -> None:
    print("| " + " | ".join(str(cell) for cell in cells) + " |", flush=True)


def print_header(*cells: str) -> None:
    print_row(*cells)
    print("|" + "---|" * len(cells))


def marked(text: str, met: bool) -> str:
    return text if met else f"**{text}, missed**"


def spread(values: list[float], form: str) -> str:
    return f"{statistics.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def ratios(above: list[float], below: list[float]) -> list[float]:
    return [a / b for a, b in zip(above, below, strict=True)]
