"""Keeps one server under mixed traffic, watches what its process holds, and replays a sample on a cold server.

Exits with 1 where an ingredient of the mix never happened, the process grows, or an answer differs. Those that
differ are written to soak-differences.txt under --work.
"""

import argparse
import json
import os
import random
import statistics
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from made_files import HYBRID, write_adapter
from programs import MIB, common_parser, marked, print_header, print_row
from servers import Server, serve_ours
from soak_traffic import CHAT, CONTEXT, ROUTES, Client, Exchange, ask

CLIENTS, TURNS_IN_ROUND, SAMPLES, ADAPTERS = 12, 4, 500, 3
BASE = "base"
# Eight requests may run, in a pool that holds a context and a half.
TIGHT = ("--max-batch", 8, "--cache-pages", 48, "--prefill-chunk", 64, "--cache-disk", "32M")
COLD = ("--no-reuse", "--draft", "none", "--max-batch", 1)
# The median of the run's last third may exceed that of its middle third by this much. The first third warms up.
MOST_GROWTH = {"Resident MiB": 2, "Threads": 0, "Open files": 0}


@dataclass(frozen=True)
class Soak:
    readings: list[dict[str, float]]  # one after each round
    samples: list[Exchange]
    ingredients: dict[str, float]
    broken_schemas: int


def adapter_flags(model: Path, folder: Path) -> list[object]:
    layers = {}
    for path in model.glob("*.safetensors"):
        with path.open("rb") as file:
            header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        for name, tensor in header.items():
            if (
                name.startswith("model.")
                and name.endswith(("mlp.down_proj.weight", "self_attn.v_proj.weight"))
                and "vis" not in name
            ):
                layers[name.removesuffix(".weight")] = tensor["shape"]
    if not layers:
        sys.exit(f"error: {model} has no layers to adapt. Give --model a folder of safetensors.")
    made = (write_adapter(folder / f"adapter{seed}", layers, 4 << seed, seed) for seed in range(ADAPTERS))
    return [word for adapter in made for word in ("--lora", adapter)]


def wait_until_idle(server: Server) -> None:
    """A writer of the disk tier that falls behind fills its queue of 32 MiB, which would look like a leak."""
    for _ in range(10_000):
        threads = Path(f"/proc/{server.pid}/task").glob("*/stat")
        if all(thread.read_text().rpartition(")")[2].split()[0] == "S" for thread in threads):
            return
        time.sleep(0.005)
    sys.exit("error: the server stays busy with no request.")


def reading(server: Server) -> dict[str, float]:
    files = len(os.listdir(f"/proc/{server.pid}/fd"))
    return dict(zip(MOST_GROWTH, (server.status("VmRSS") * 1024 / MIB, server.status("Threads"), files), strict=True))


def ingredients_of(metrics: dict[str, float], seen: Counter[str], has_images: bool) -> dict[str, float]:
    def total(name: str, *labels: str) -> float:
        prefix = f"reprise_{name}_total"
        return sum(value for key, value in metrics.items() if key.startswith(prefix) and all(x in key for x in labels))

    requests = {f"Requests to `{route}`": total("http_responses", f'"{route}"', '"200"') for route in ROUTES}
    images = {"Images encoded": total("images_encoded"), "Images reused": total("images") - total("images_encoded")}
    return {
        **requests,
        **(images if has_images else {}),
        "Cancels": sum(requests.values()) - total("answers"),
        "Pre-emptions": total("preemptions"),
        "Hits in memory": total("cache_lookups", "memory"),
        "Hits on disk": total("cache_lookups", "disk"),
        "Misses after an eviction": seen["evicted"],
        "Guesses accepted": total("draft_tokens_accepted"),
        "Guesses rejected": total("draft_tokens") - total("draft_tokens_accepted"),
        "Answers in a schema": seen["schema kept"],
    }


def soak(server: Server, arguments: argparse.Namespace) -> Soak:
    listed = server.call("/v1/models")["data"]
    has_images = "images" in listed[0]["features"]
    clients = [Client(seed, server, [model["id"] for model in listed], has_images) for seed in range(CLIENTS)]
    readings: list[dict[str, float]] = []
    samples: list[tuple[float, Exchange]] = []
    chance, start = random.Random(0), time.monotonic()
    with ThreadPoolExecutor(CLIENTS) as threads:
        while time.monotonic() < start + 60 * arguments.minutes or len(readings) < 3:
            # A few clients find their state in memory, and many evict each other's.
            active = chance.sample(clients, chance.choice([1, 2, 4, CLIENTS]))
            for turns in threads.map(lambda client: [client.turn() for _ in range(TURNS_IN_ROUND)], active):
                samples += [(chance.random(), exchange) for exchange in turns]
            samples = sorted(samples, key=lambda sample: sample[0])[:SAMPLES]
            # Resting between rounds keeps the load low, and yet has requests contend within them.
            used = server.processor_seconds() + time.process_time()
            time.sleep(max(0, start + used / arguments.cores - time.monotonic()))
            wait_until_idle(server)
            readings.append(reading(server))
    seen = sum((client.seen for client in clients), Counter[str]())
    ingredients = ingredients_of(server.metrics(), seen, has_images)
    return Soak(readings, [exchange for _, exchange in samples], ingredients, seen["schema broken"])


def replay(cold: Server, samples: list[Exchange], work: Path) -> tuple[int, int]:
    """How many answers differ, and how many of the adapters' answers are not the base model's."""
    differing = adapted = 0
    differences = work / "soak-differences.txt"
    differences.unlink(missing_ok=True)
    for sample in samples:
        if (answer := ask(cold, sample.route, sample.body)) != sample.answer:
            differing += 1
            with differences.open("a") as file:
                print(sample.route, json.dumps(sample.body), sample.answer, answer, "", sep="\n", file=file)
        if sample.route == CHAT and sample.body["model"] != BASE:
            adapted += ask(cold, CHAT, sample.body | {"model": BASE}) != answer
    return differing, adapted


def report(done: Soak, differing: int, adapted: int) -> bool:
    rows = [(name, f"{count:,.0f}", count > 0) for name, count in done.ingredients.items()]
    rows.append(("Sampled answers that an adapter changed", f"{adapted:,}", adapted > 0))
    rows.append(("Answers that broke their schema", f"{done.broken_schemas:,}", done.broken_schemas == 0))
    rows.append(("Sampled answers that differ from cold ones", f"{differing} of {len(done.samples)}", differing == 0))
    third = len(done.readings) // 3
    thirds = (done.readings[:third], done.readings[third:-third], done.readings[-third:])
    for name, most in MOST_GROWTH.items():
        medians = [statistics.median_low(each[name] for each in part) for part in thirds]
        figures = ", ".join(f"{round(median, 1):g}" for median in medians)
        rows.append((f"{name}, in each third of the run", figures, medians[2] - medians[1] <= most))
    print_header("What", "Figure")
    for name, figure, met in rows:
        print_row(name, marked(figure, met))
    return all(met for _, _, met in rows)


def main() -> int:
    parser = common_parser(__doc__)
    parser.add_argument("--minutes", type=float, default=30, help="of traffic")
    parser.add_argument("--cores", type=float, default=0.33, help="that the server and its clients take on average")
    parser.add_argument("--model", type=Path, default=HYBRID, help="a folder of safetensors with a chat template")
    parser.add_argument("--draft", default="ngram", help="as the program's flag takes it")
    parser.set_defaults(threads=2)
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)

    with tempfile.TemporaryDirectory(dir=arguments.work) as name:
        folder = Path(name)
        shared = ["-m", arguments.model, "--served-model-name", BASE, *adapter_flags(arguments.model, folder)]
        shared += ["--context", CONTEXT, "--image-max-tokens", 64]
        drafts = ["--draft", arguments.draft, "--draft-tokens", 3]
        warm = ["--threads", arguments.threads, *TIGHT, *drafts, "--cache-dir", folder / "state"]
        with serve_ours(arguments, [*shared, *warm]) as server:
            done = soak(server, arguments)
        with serve_ours(arguments, [*shared, *COLD, "--threads", 1]) as cold:
            return 0 if report(done, *replay(cold, done.samples, arguments.work)) else 1


if __name__ == "__main__":
    sys.exit(main())
