"""Times Reprise and llama.cpp turn about on the same GGUF files, and prints the ratios as a Markdown table.

Exits with 1 where Reprise is slower or takes more memory.
"""

import argparse
import json
import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from programs import common_parser, print_header, print_row, quantized_by_peer, run

PREFILL, DECODE, STREAMS, STREAM_PROMPT, DEPTH = 512, 128, 8, 16, 4096
PROMPT = "Why is the sky blue?"
TESTS = ["prefill", "decode", "streams", "depth", "start"]


@dataclass(frozen=True)
class Sample:
    rate: float  # tokens a second; for the start test, starts a second
    peak_bytes: int


@dataclass(frozen=True)
class Contest:
    arguments: argparse.Namespace
    model: Path
    test: str

    def ours(self) -> Sample:
        shared = ["-m", self.model, "--threads", self.arguments.threads, "--kv", "f16"]
        if self.test == "start":
            done = run(self.arguments.reprise, "run", *shared, "--raw", "--max-tokens", 1, "--context", 512, PROMPT)
            return Sample(1 / done.seconds, done.peak_bytes)
        sizes = ["--prefill", PREFILL, "--decode", DECODE, "--streams", STREAMS, "--depth", DEPTH]
        once = ["--tests", self.test, "--repeat", 1, "--no-ceilings", "--json"]
        done = run(self.arguments.reprise, "bench", *shared, *sizes, *once)
        return Sample(json.loads(done.output)["tests"][self.test]["tokens_per_second"], done.peak_bytes)

    def peer(self, flash_attention: str) -> Sample:
        folder = self.arguments.peer
        shared = ["-m", self.model, "-t", self.arguments.threads, "-fa", flash_attention]
        if self.test == "start":
            done = run(folder / "llama-completion", *shared, "-no-cnv", "--no-warmup", "-n", 1, "-c", 512, "-p", PROMPT)
            return Sample(1 / done.seconds, done.peak_bytes)
        if self.test == "streams":
            sizes = ["-npp", STREAM_PROMPT, "-ntg", DECODE, "-npl", STREAMS, "-c", STREAMS * (STREAM_PROMPT + DECODE)]
            done = run(folder / "llama-batched-bench", *shared, *sizes, "--output-format", "jsonl")
            return Sample(json.loads(done.output.strip().splitlines()[-1])["speed_tg"], done.peak_bytes)
        prompt, answer = (PREFILL, 0) if self.test == "prefill" else (0, DECODE)
        sizes = ["-p", prompt, "-n", answer, "-d", DEPTH if self.test == "depth" else 0]
        done = run(folder / "llama-bench", *shared, *sizes, "-r", 1, "-o", "json")
        return Sample(json.loads(done.output)[0]["avg_ts"], done.peak_bytes)


def median_rate(samples: list[Sample]) -> float:
    return statistics.median(sample.rate for sample in samples)


def peak_mib(samples: list[Sample]) -> float:
    return max(sample.peak_bytes for sample in samples) / 2**20


def compare(contest: Contest, label: str) -> bool:
    """Prints one row, and returns whether we are at least level."""
    runners: list[Callable[[], Sample]] = [contest.ours, lambda: contest.peer("on"), lambda: contest.peer("off")]
    rounds = [[runner() for runner in runners] for _ in range(contest.arguments.rounds)]
    ours, *peers = (list(samples) for samples in zip(*rounds, strict=True))
    # The peer is given its faster setting for speed, and its smaller one for memory.
    fastest = max(peers, key=median_rate)
    peer_mib = min(peak_mib(samples) for samples in peers)
    ratios = [a.rate / b.rate for a, b in zip(ours, fastest, strict=True)]
    ratio = statistics.median(ratios)
    figures = [
        f"{1000 / r:.0f} ms" if contest.test == "start" else f"{r:,.1f}" for r in map(median_rate, (ours, fastest))
    ]
    spread = f"**{ratio:.2f}x** ({min(ratios):.2f} to {max(ratios):.2f})"
    print_row(label, contest.test, *figures, spread, f"{peak_mib(ours):,.0f} / {peer_mib:,.0f}")
    return ratio >= 1 and peak_mib(ours) <= peer_mib


def model_file(arguments: argparse.Namespace, shape: str, kind: str) -> Path:
    source = arguments.work / f"{shape}-F16.gguf"
    if not source.exists():
        # In a process of its own, since a child's peak memory starts from its parent's.
        run(sys.executable, Path(__file__).with_name("make_shape.py"), shape, source.with_suffix(".partial"))
        source.with_suffix(".partial").rename(source)
    target = quantized_by_peer(arguments.peer, source, kind, arguments.work / f"{shape}-{kind}.gguf")
    # Warms the page cache and our weight cache.
    Contest(arguments, target, "start").ours()
    return target


def describe_machine(arguments: argparse.Namespace, model: Path) -> str:
    ours = json.loads(
        run(
            arguments.reprise, "bench", "-m", model, "--threads", arguments.threads, "--tests", "prefill", "--json"
        ).output
    )
    peer = json.loads(run(arguments.peer / "llama-bench", "-m", model, "-p", 1, "-n", 0, "-r", 1, "-o", "json").output)
    return f"{ours['processor']}; {ours['backend']}; llama.cpp {peer[0]['build_commit']}; ceilings {ours['ceilings']}\n"


def main() -> int:
    parser = common_parser(__doc__)
    parser.add_argument("--shapes", nargs="+", default=["smollm2-135m", "qwen3-0.6b"], help="from make_shape.py")
    parser.add_argument("--types", nargs="+", default=["Q8_0", "Q4_0", "Q4_K_M"], help="as llama-quantize names them")
    parser.add_argument(
        "--tests", nargs="+", default=["prefill", "decode", "start"], choices=TESTS, help="what to time"
    )
    parser.add_argument("--rounds", type=int, default=5, help="turns that each runtime gets")
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)

    print(describe_machine(arguments, model_file(arguments, arguments.shapes[0], arguments.types[0])))
    print_header("Model", "Test", "Reprise", "llama.cpp", "Ratio (range)", "Peak MiB, ours / theirs")
    level = []
    for shape in arguments.shapes:
        for kind in arguments.types:
            model = model_file(arguments, shape, kind)
            level += [compare(Contest(arguments, model, test), f"{shape} {kind}") for test in arguments.tests]
    return 0 if all(level) else 1


if __name__ == "__main__":
    sys.exit(main())
