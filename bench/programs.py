"""What the benchmarks share: where the two runtimes are, and running one of their programs."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


@dataclass(frozen=True)
class Run:
    output: str
    seconds: float
    peak_bytes: int
    log: str  # its standard error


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
        return Run(out.read(), seconds, usage.ru_maxrss * 1024, err.read())


def common_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--peer", type=Path, required=True, help="the bin folder of a native build of llama.cpp")
    parser.add_argument("--reprise", type=Path, default=ROOT / "build/bin/reprise", help="our program")
    parser.add_argument("--work", type=Path, default=ROOT / "build/bench", help="where model files are kept")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)), help="for both runtimes")
    return parser


def quantized_by_peer(peer: Path, source: Path, kind: str, target: Path) -> Path:
    if not target.exists():
        partial = target.with_suffix(".partial")
        run(peer / "llama-quantize", source, partial, kind)
        partial.rename(target)
    return target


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
