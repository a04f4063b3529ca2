"""Times Reprise, llama.cpp and ik_llama.cpp turn about on the same GGUF files, and prints the ratios as Markdown.

Each row is also kept in the work folder, so that part of the table can be measured again. Exits with 1 where a target
is missed.
"""

import argparse
import json
import statistics
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from itertools import product
from pathlib import Path

from programs import (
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
from shapes import SHAPES
from speed_runtimes import Peer, Sample, Trial, sample_reprise

TESTS = ["prefill", "decode", "streams", "depth", "start"]
# Each pair is for Q8_0 and Q4_K_M, and then for Q4_0.
TARGETS = {
    "llama.cpp": {
        "prefill": (1.8, 2.2),
        "decode": (1.25, 1.4),
        "streams": (2.2, 2.6),
        "depth": (2, 2),
        "start": (1.5, 1.5),
    },
    "ik_llama.cpp": {"prefill": (1.3, 1.8), "decode": (1.25, 1.4), "streams": (1.5, 2), "depth": (1.8, 1.8)},
}
SHARES = {"prefill": (0.52, 0.7), "decode": (0.88, 0.8), "streams": (0.5, 0.6), "depth": (0.78, 0.72)}
DENSE_SHAPES = ["smollm2-135m", "qwen3-0.6b"]
SHAPE_WITH_SHARES = "qwen3-0.6b"
OTHER_TYPES = ["Q8_0"]
OTHER_TARGETS = {"llama.cpp": {"prefill": (1.3, 1.3), "decode": (1.15, 1.15)}}
# A peer's setting takes turns for as long as it has this share of the speed of its best.
CLOSE = 0.95


@dataclass(frozen=True)
class Lead:
    """Ours over a peer's, turn by turn."""

    peer_rate: float
    ratios: list[float]
    target: float


@dataclass(frozen=True)
class Row:
    trial: Trial
    kind: str
    ours: list[Sample]
    leads: dict[str, Lead]
    peer_bytes: int
    built: str  # when our program was


def row_file(arguments: argparse.Namespace, shape: str, kind: str, test: str) -> Path:
    return arguments.work / f"{shape}-{kind}-{test}-{arguments.threads}.json"


def save(row: Row, file: Path) -> None:
    file.write_text(json.dumps(asdict(row), default=str))


def load(file: Path) -> Row:
    kept = json.loads(file.read_text())
    trial = Trial(**kept["trial"] | {"model": Path(kept["trial"]["model"])})
    leads = {peer: Lead(**lead) for peer, lead in kept["leads"].items()}
    return Row(
        trial, kept["kind"], [Sample(**sample) for sample in kept["ours"]], leads, kept["peer_bytes"], kept["built"]
    )


def median_rate(samples: list[Sample]) -> float:
    return statistics.median(sample.rate for sample in samples)


def targets_of(trial: Trial, kind: str) -> dict[str, float]:
    tables = TARGETS if trial.shape in DENSE_SHAPES else OTHER_TARGETS
    return {peer: table[trial.test][kind == "Q4_0"] for peer, table in tables.items() if trial.test in table}


def measure(arguments: argparse.Namespace, trial: Trial, kind: str) -> Row:
    folders = {"llama.cpp": arguments.peer, "ik_llama.cpp": arguments.ik}
    targets = {name: target for name, target in targets_of(trial, kind).items() if folders[name]}
    settings = {name: [Peer(folders[name], name != "llama.cpp", flash) for flash in (True, False)] for name in targets}
    ours: list[Sample] = []
    theirs: dict[Peer, list[Sample]] = defaultdict(list)
    for _ in range(arguments.rounds):
        for name, peers in settings.items():
            for peer in peers:
                theirs[peer].append(peer.sample(trial))
            best = max(median_rate(theirs[peer]) for peer in peers)
            settings[name] = [peer for peer in peers if median_rate(theirs[peer]) >= CLOSE * best]
        ours.append(sample_reprise(arguments.reprise, trial, ceilings=trial.shape == SHAPE_WITH_SHARES))
    leads = {}
    for name, peers in settings.items():
        fastest = max((theirs[peer] for peer in peers), key=median_rate)
        leads[name] = Lead(
            median_rate(fastest), ratios([a.rate for a in ours], [b.rate for b in fastest]), targets[name]
        )
    peer_bytes = min(sample.peak_bytes for each in theirs.values() for sample in each)
    return Row(trial, kind, ours, leads, peer_bytes, time.ctime(arguments.reprise.stat().st_mtime))


def report(row: Row) -> bool:
    """Prints the row, and returns whether it meets its targets."""

    def figure(rate: float) -> str:
        return f"{1000 / rate:.0f} ms" if row.trial.test == "start" else f"{rate:,.1f}"

    cells = [("", True)] * 3
    for column, lead in enumerate(row.leads.values()):
        text = f"{spread(lead.ratios, '.2f')} of {figure(lead.peer_rate)}"
        cells[column] = (text, statistics.median(lead.ratios) >= lead.target)
    if shares := [sample.share for sample in row.ours if sample.share]:
        share = statistics.median(shares)
        cells[2] = (f"{share:.0%}", share >= SHARES[row.trial.test][row.kind == "Q4_0"])
    peak = max(sample.peak_bytes for sample in row.ours)
    cells.append((f"{peak / 2**20:,.0f} / {row.peer_bytes / 2**20:,.0f}", peak <= row.peer_bytes))
    print_row(
        f"{row.trial.shape} {row.kind}",
        row.trial.test,
        figure(median_rate(row.ours)),
        *(marked(*cell) for cell in cells),
    )
    return all(met for _, met in cells)


def model_file(arguments: argparse.Namespace, shape: str, kind: str) -> Path:
    source = seeded_shape(shape, arguments.work / f"{shape}-F16.gguf")
    target = quantized_by_peer(arguments.peer, source, kind, arguments.work / f"{shape}-{kind}.gguf")
    # Warms the page cache and our weight cache.
    sample_reprise(arguments.reprise, Trial(shape, target, "start", arguments.threads), ceilings=False)
    return target


def describe_machine(arguments: argparse.Namespace, model: Path) -> str:
    briefly = ["--device", "cpu", "--threads", arguments.threads, "--tests", "decode", "--decode", 1, "--json"]
    ours = json.loads(run(arguments.reprise, "bench", "-m", model, *briefly).output)
    peer = json.loads(run(arguments.peer / "llama-bench", "-m", model, "-p", 1, "-n", 0, "-r", 1, "-o", "json").output)
    bandwidth, products = (ours["ceilings"][key] / 1e9 for key in ("bytes_per_second", "int8_ops_per_second"))
    ceilings = f"{bandwidth:.0f} GB/s, {products:.0f} int8 GOP/s"
    return f"{ours['processor']}; {ours['backend']}; {ceilings}; llama.cpp {peer[0]['build_commit']}\n"


def measure_all(arguments: argparse.Namespace) -> Iterator[Row]:
    for shape, kind in product(arguments.shapes, arguments.types):
        if shape not in DENSE_SHAPES and kind not in OTHER_TYPES:
            continue
        model = model_file(arguments, shape, kind)
        for trial in (Trial(shape, model, test, arguments.threads) for test in arguments.tests):
            if targets_of(trial, kind):
                row = measure(arguments, trial, kind)
                save(row, row_file(arguments, shape, kind, trial.test))
                yield row


def kept_rows(arguments: argparse.Namespace) -> list[Row]:
    files = [row_file(arguments, *cell) for cell in product(arguments.shapes, arguments.types, arguments.tests)]
    return [load(file) for file in files if file.exists()]


def main() -> int:
    parser = common_parser(__doc__, peer="llama.cpp")
    parser.add_argument("--ik", type=Path, help="the bin folder of a native build of ik_llama.cpp")
    parser.add_argument("--shapes", nargs="+", default=list(SHAPES), choices=SHAPES, help="of the models")
    parser.add_argument("--types", nargs="+", default=["Q8_0", "Q4_0", "Q4_K_M"], help="as llama-quantize names them")
    parser.add_argument("--tests", nargs="+", default=TESTS, choices=TESTS, help="what to time, where it has a target")
    parser.add_argument("--rounds", type=int, default=5, help="turns that each runtime gets")
    parser.add_argument("--kept", action="store_true", help="time nothing, and show each row's last result")
    parser.add_argument("--plot", type=Path, help="an SVG file to draw the ratios in")
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)

    if not arguments.kept:
        print(describe_machine(arguments, model_file(arguments, arguments.shapes[0], arguments.types[0])))
    elif builds := Counter(row.built for row in kept_rows(arguments)):
        print("; ".join(f"{count} rows from the build of {built}" for built, count in builds.items()) + "\n")
    else:
        sys.exit(f"error: {arguments.work} holds no such results. Run without --kept first, or check --work.")
    print_header("Model", "Test", "Reprise", "Times llama.cpp", "Times ik_llama.cpp", "Of ceiling", "Peak MiB")
    rows, met = [], []
    for row in kept_rows(arguments) if arguments.kept else measure_all(arguments):
        rows.append(row)
        met.append(report(row))
    if arguments.plot:
        from speed_plot import draw  # late, since a child's peak memory starts from its parent's

        draw(rows, arguments.plot)
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
