"""Measures the context cache beside llama-server, and prints Markdown tables. See docs/cache-performance.md.

Exits with 1 where a target is missed.
"""

import argparse
import functools
import json
import os
import statistics
import sys
import tempfile
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from cache_overhead import no_hit_costs
from cache_runtimes import Answer, Replay, replay_ours, replay_peer, tokenized_by_peer
from cache_traces import TRACES, Request, Writer, message, new_tokens
from programs import (
    ROOT,
    common_parser,
    marked,
    print_header,
    print_row,
    quantized_by_peer,
    ratios,
    run,
    seeded_shape,
    spread,
)
from servers import serve_peer

MOST_OVER_IDEAL, LEAST_FROM_MEMORY, LEAST_FROM_DISK, MOST_OVERHEAD, MOST_LOOKUP_GROWTH = 1.05, 50, 20, 0.02, 1.2
PREFIX, QUESTION = 4096, 16


@dataclass(frozen=True)
class Model:
    shape: str
    peer_flags: str


# With one slot and no matching of slots, the peer saves every prompt to its cache before it takes the next. Otherwise
# conversations that share a system prompt overwrite each other. It has a checkpoint one `-ub` before a prompt's end.
PEER_FLAGS = "-c 4096 -fa on -np 1 -sps 0"
MODELS = {
    "dense": Model("smollm2-135m", PEER_FLAGS),
    "window": Model("gemma3-270m", f"{PEER_FLAGS} --swa-full"),
    "hybrid": Model("lfm2-350m", f"{PEER_FLAGS} -cms 0 -ub 64"),
}


def model_file(arguments: argparse.Namespace, name: str) -> Path:
    shape, options = MODELS[name].shape, ["--chat", "--miniature"] if arguments.miniature else ["--chat"]
    target = arguments.work / f"{shape}{''.join(option[1:] for option in options)}-Q4_0.gguf"
    if not target.exists():
        with tempfile.TemporaryDirectory(dir=arguments.work) as folder:
            quantized_by_peer(arguments.peer, seeded_shape(shape, Path(folder, "F16.gguf"), *options), "Q4_0", target)
    return target


def warm_model_file(arguments: argparse.Namespace, name: str) -> Path:
    model = model_file(arguments, name)
    replay_ours(arguments, model, [Request("warm-up", [message("user", "hi")])])
    return model


def times(answers: list[Answer]) -> list[float]:
    return [answer.first_token_ms for answer in answers]


def result_file(arguments: argparse.Namespace, name: str, trace: str) -> Path:
    return arguments.work / f"cache-{name}-{trace}{'-miniature' * arguments.miniature}.json"


def print_losses(requests: list[Request], ideal: list[int], ours: Replay, theirs: Replay) -> None:
    for index, (request, least, a, b) in enumerate(zip(requests, ideal, ours.answers, theirs.answers, strict=True)):
        if a.computed > max(least, 1):
            counts = f"{a.computed} of {a.prompt_tokens} computed, {least} new, {b.computed} by the peer"
            print(f"  request {index} ({request.kind}): {counts}: {a.reason}", file=sys.stderr)


def measure_trace(arguments: argparse.Namespace, name: str, model: Path, trace: str) -> bool:
    requests = TRACES[trace](Writer(arguments.seed))
    ours = replay_ours(arguments, model, requests)
    with serve_peer(arguments, model, (arguments.peer_flags or MODELS[name].peer_flags).split()) as peer:
        theirs = replay_peer(peer, requests)
        prompts = [tokenized_by_peer(peer, answer.prompt) for answer in theirs.answers]
    for index, (ids, a, b) in enumerate(zip(prompts, ours.answers, theirs.answers, strict=True)):
        if a.prompt != b.prompt or not len(ids) == a.prompt_tokens == b.prompt_tokens:
            sys.exit(f"error: the two runtimes made different prompts of request {index} of the {trace} trace.")
    ideal = new_tokens(prompts)
    result = {"ideal": ideal, "ours": asdict(ours), "peer": asdict(theirs)}
    result_file(arguments, name, trace).write_text(json.dumps(result))

    computed, by_peer = (sum(answer.computed for answer in side.answers) for side in (ours, theirs))
    near_ideal, level = computed <= MOST_OVER_IDEAL * sum(ideal), computed <= by_peer
    print_row(
        name,
        trace,
        f"{sum(map(len, prompts)):,}",
        f"{sum(ideal):,}",
        marked(f"{computed:,} ({computed / sum(ideal):.3f}x)", near_ideal and level),
        f"{by_peer:,} ({by_peer / sum(ideal):.3f}x)",
        " / ".join(f"{statistics.mean(times(side.answers)):,.0f}" for side in (ours, theirs)),
        " / ".join(f"{side.peak_bytes / 2**20:,.0f}" for side in (ours, theirs)),
    )
    if not (near_ideal and level):
        print_losses(requests, ideal, ours, theirs)
    return near_ideal and level


def measure_traces(arguments: argparse.Namespace, name: str) -> bool:
    model = warm_model_file(arguments, name)
    met = [measure_trace(arguments, name, model, trace) for trace in arguments.traces]
    return all(met)


def drop_from_page_cache(folder: Path) -> None:
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def measure_prefix(arguments: argparse.Namespace, name: str) -> bool:
    model, writer = warm_model_file(arguments, name), Writer(arguments.seed)
    system = message("system", writer.text(PREFIX))

    def ask(count: int, *flags: object) -> Replay:
        requests = [Request("new user", [system, message("user", writer.text(QUESTION))]) for _ in range(count)]
        return replay_ours(arguments, model, requests, *flags)

    cold, memory, disk, rest = [], [], [], []
    with tempfile.TemporaryDirectory(dir=arguments.work) as folder:
        tier = ["--cache-dir", folder, "--cache-disk", "1G"]
        ask(1, *tier)
        for _ in range(arguments.rounds):
            # Without the disk tier, whose writes could slow the cold request and so flatter the ratios.
            first, second = times(ask(2).answers)
            drop_from_page_cache(Path(folder))
            restarted = ask(1, *tier)
            cold.append(first)
            memory.append(second)
            disk.append(restarted.answers[0].first_token_ms)
            rest.append(1000 * restarted.seconds - disk[-1])
    cells, met = [], []
    for warm, least in ((memory, LEAST_FROM_MEMORY), (disk, LEAST_FROM_DISK)):
        met.append(statistics.median(ratios(cold, warm)) >= least)
        cells += [f"{statistics.median(warm):,.0f}", marked(spread(ratios(cold, warm), ".0f"), met[-1])]
    print_row(name, f"{statistics.median(cold):,.0f}", *cells, f"{statistics.median(rest):,.0f}")
    return all(met)


def measure_overhead(arguments: argparse.Namespace, name: str) -> bool:
    costs = no_hit_costs(arguments, warm_model_file(arguments, name))
    met = [statistics.median(each) < MOST_OVERHEAD for each in costs]
    print_row(name, *map(marked, (spread(each, "+.1%") for each in costs), met))
    return all(met)


@functools.cache
def lookup_rows(reprise: Path) -> list[dict[str, Any]]:
    return list(json.loads(run(reprise.with_name("cache_lookup_bench")).output))


def measure_lookup(arguments: argparse.Namespace, name: str) -> bool:
    """Only lookups after a step are held to the target, since the engine makes no others."""
    met = []
    for probe in ("new", "repeated"):
        rows = [row for row in lookup_rows(arguments.reprise) if (row["model"], row["probe"]) == (name, probe)]
        in_a_row, after_step = sorted(rows, key=lambda row: row["after_step"])
        met.append(max(after_step["growth"]) <= MOST_LOOKUP_GROWTH)
        growth = marked(", ".join(f"{ratio:.2f}" for ratio in after_step["growth"]), met[-1])
        cells = (" / ".join(f"{each:.1f}" for each in row["median_us"]) for row in (in_a_row, after_step))
        print_row(name, probe, *cells, growth)
    return all(met)


def plot(arguments: argparse.Namespace) -> None:
    # Imported late, since a child's peak memory starts from its parent's.
    from cache_plot import draw

    files = {
        (name, trace): result_file(arguments, name, trace) for name in arguments.models for trace in arguments.traces
    }
    for (name, _), path in files.items():
        if not path.exists():
            sys.exit(f"error: {path} is missing. Run with `--pieces traces --models {name}` first.")
    draw({key: json.loads(path.read_text()) for key, path in files.items()}, arguments.figure)


PIECES: dict[str, tuple[Callable[[argparse.Namespace, str], bool], str]] = {
    "traces": (measure_traces, "Trace|Prompt tokens|Ideal|Reprise|llama-server|Mean first token, ms|Peak MiB"),
    "prefix": (measure_prefix, "Cold, ms|From memory, ms|Times sooner|From disk, ms|Times sooner|Load and exit, ms"),
    "overhead": (measure_overhead, "Growing, with pauses|Growing, back to back|Full, back to back"),
    "lookup": (measure_lookup, "Prompt|µs in a tight loop|µs after a step|Growth after a step"),
}


def main() -> int:
    parser, everything = common_parser(__doc__, peer="llama.cpp"), [*PIECES, "plot"]
    parser.add_argument("--pieces", nargs="+", default=everything, choices=everything, help="what to do")
    parser.add_argument("--models", nargs="+", default=list(MODELS), choices=MODELS, help="kinds of model")
    parser.add_argument("--traces", nargs="+", default=list(TRACES), choices=TRACES, help="kinds of use")
    parser.add_argument("--seed", type=int, default=0, help="for the texts, their lengths and their order")
    parser.add_argument("--rounds", type=int, default=5, help="turns of every piece but the traces")
    parser.add_argument("--memory", type=int, default=2048, help="MiB for each runtime")
    parser.add_argument("--peer-flags", help="settings for llama-server in place of the best known ones")
    parser.add_argument("--miniature", action="store_true", help="tiny models, to count tokens in seconds")
    parser.add_argument("--figure", type=Path, default=ROOT / "docs/cache-performance.svg", help="where the plot goes")
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)

    met = []
    for piece, (measure, columns) in PIECES.items():
        if piece in arguments.pieces:
            print_header("Model", *columns.split("|"))
            met += [measure(arguments, name) for name in arguments.models]
            print()
    if "plot" in arguments.pieces:
        plot(arguments)
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
