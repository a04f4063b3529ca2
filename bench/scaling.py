"""Runs each job at its usual size and at ten times that, and prints how CPU time and peak memory grow.

Exits with 1 where either grows by over 1.5 times what the job needs.
"""

import argparse
import json
import os
import resource
import signal
import socket
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from cache_traces import Writer, message
from made_files import HYBRID, LLAMA, RECURRENT
from programs import MIB, common_parser, marked, print_header, print_row, run
from servers import LOOPBACK, Server, post, serve_ours

SLACK = 1.5  # a larger job misses the processor's caches more often
# A smaller cost cannot be told from noise, and counts as this much.
LEAST_SECONDS, LEAST_BYTES = 0.005, MIB
PLAIN = ("--draft", "none", "--temperature", 0, "--ignore-eos", "--max-tokens", 1)
LONG = ("--context", 1 << 17)
REPEATS, FURTHER = 20, 1000
PAGE = 32


@dataclass
class Cost:
    seconds: float = 0
    peak_bytes: int = 0


class Bench:
    """Each method runs a job of some size in a new process, and leaves out what any size would cost."""

    def __init__(self, arguments: argparse.Namespace, folder: Path) -> None:
        self.arguments, self.folder, self.writer = arguments, folder, Writer(0)
        self.flags = ["--threads", arguments.threads, *PLAIN]

    def letters(self, tokens: int) -> str:
        """The tiny vocabularies have a token for each byte, and few merges."""
        return self.writer.text(tokens)[:tokens]

    def command(self, *words: object) -> Cost:
        done = run(self.arguments.reprise, *words, "-m", LLAMA, *self.flags)
        return Cost(done.processor_seconds, done.peak_bytes)

    def beyond_least(self, job: Callable[[int], Cost], size: int) -> Cost:
        least, whole = job(1), job(size)
        return Cost(whole.seconds - least.seconds, whole.peak_bytes - least.peak_bytes)

    def batch(self, requests: int, *flags: object, as_list: bool = False) -> Cost:
        with (self.folder / "requests").open("w") as file:
            for index in range(requests):
                before = "\n" if not as_list else "," if index else "["
                file.write(before + json.dumps({"messages": [message("user", self.letters(8))]}))
            file.write("]" if as_list else "\n")
        return self.command("batch", file.name, "-o", self.folder / "responses", "--batch-size", 16, *flags)

    def batch_file(self, requests: int, as_list: bool) -> Cost:
        return self.beyond_least(lambda size: self.batch(size, "--no-reuse", as_list=as_list), requests)

    def disk_start(self, entries: int) -> Cost:
        def start(size: int) -> Cost:
            disk = ("--cache-dir", tempfile.mkdtemp(dir=self.folder))
            self.batch(size, *disk, "--cache-pages", 256)
            starts = [self.command("run", "Hello", *disk, "--cache-pages", 256) for _ in range(5)]
            return min(starts, key=lambda cost: cost.seconds)

        return self.beyond_least(start, entries)

    @contextmanager
    def serving(self, model: Path, *flags: object) -> Iterator[Server]:
        with serve_ours(self.arguments, ["-m", model, *self.flags, *flags]) as server:
            self.prompts(server, 4)
            yield server

    def prompts(self, server: Server, count: int) -> None:
        """Each is new, and fills less than a page."""
        for first in range(0, count, 100):
            server.call("/v1/completions", {"prompt": [self.letters(PAGE - 8) for _ in range(min(100, count - first))]})

    def chat(self, tokens: int) -> dict[str, object]:
        roles = ["user", "assistant"] * (tokens // 100) + ["user"]
        return {"messages": [message(role, self.letters(40)) for role in roles]}

    def tokenizing(self, tokens: int, body: Callable[["Bench", int], object]) -> Cost:
        with self.serving(LLAMA) as server, measuring(server) as cost:
            for _ in range(REPEATS):
                server.call("/tokenize", body(self, tokens))
        return cost

    def prefill(self, tokens: int, model: Path) -> Cost:
        with self.serving(model, *LONG) as server, measuring(server) as cost:
            server.call("/v1/completions", {"prompt": self.letters(tokens)})
        return cost

    def lookup(self, tokens: int) -> Cost:
        body = self.chat(tokens)
        with self.serving(HYBRID, *LONG) as server:
            server.call("/v1/chat/completions", body)
            with measuring(server) as cost:
                reports = [server.call("/v1/chat/completions", body)["cache"] for _ in range(REPEATS)]
        require(all(report["computed_tokens"] <= PAGE for report in reports), "the prompt was not cached")
        return cost

    def filling(self, pages: int) -> Cost:
        with self.serving(HYBRID, "--cache-pages", pages) as server, measuring(server) as cost:
            self.prompts(server, pages)
        return cost

    def evicting(self, pages: int) -> Cost:
        with self.serving(HYBRID, "--cache-pages", pages) as server:
            self.prompts(server, pages + FURTHER)
            with measuring(server) as cost:
                self.prompts(server, FURTHER)
        return cost

    def queue(self, requests: int) -> Cost:
        system = self.letters(2 * PAGE)
        bodies = [{"prompt": system + self.letters(8), "max_tokens": 48} for _ in range(requests)]
        room = ("--max-queue", requests, "--max-connections", 2 * requests, "--cache-pages", 256)
        with self.serving(LLAMA, *room) as server, measuring(server) as cost, ExitStack() as stack:
            clients = [stack.enter_context(socket.create_connection((LOOPBACK, server.port))) for _ in bodies]
            # It stands still while they are sent, so that all arrive together.
            os.kill(server.pid, signal.SIGSTOP)
            for client, body in zip(clients, bodies, strict=True):
                client.sendall(post("/v1/completions", body))
            os.kill(server.pid, signal.SIGCONT)
            for client in clients:
                require(client.recv(12, socket.MSG_WAITALL).endswith(b"200"), "a request in the queue failed")
            metrics = server.metrics()
        busy = metrics["reprise_prefill_seconds_total"] + metrics["reprise_generation_seconds_total"]
        waiting = metrics["reprise_queue_seconds_sum"] / busy
        require(waiting >= requests / 4, f"only {waiting:.0f} of {requests} requests waited on average")
        return cost


@contextmanager
def measuring(server: Server) -> Iterator[Cost]:
    Path(f"/proc/{server.pid}/clear_refs").write_text("5")  # resets the peak
    cost, seconds, resident = Cost(), server.processor_seconds(), server.status("VmRSS")
    yield cost
    cost.seconds, cost.peak_bytes = server.processor_seconds() - seconds, 1024 * (server.status("VmHWM") - resident)


def require(condition: bool, otherwise: str) -> None:
    if not condition:
        sys.exit(f"error: the job is not what it should be: {otherwise}.")


@dataclass(frozen=True)
class Job:
    name: str
    usual: int
    unit: str
    measure: Callable[[Bench, int], Cost]
    time_needs: int = 10
    memory_needs: int = 10


# The commands come first: a child's peak is at least this process's own, which the later jobs raise.
JOBS = [
    Job("Batch file: JSON Lines", 2000, "requests", partial(Bench.batch_file, as_list=False)),
    Job("Batch file: JSON", 2000, "requests", partial(Bench.batch_file, as_list=True)),
    Job("Disk tier: starting", 1000, "prompts", Bench.disk_start),
    Job("Prompt: tokenizing", 10_000, "tokens", partial(Bench.tokenizing, body=lambda b, n: {"prompt": b.letters(n)})),
    Job(
        "Prompt: one long word",
        10_000,
        "letters",
        partial(Bench.tokenizing, body=lambda _, n: {"prompt": "the" * (n // 3)}),
    ),
    Job("Prompt: templating", 10_000, "tokens", partial(Bench.tokenizing, body=Bench.chat)),
    Job("Prompt: cached", 2000, "tokens", Bench.lookup),
    Job("Prompt: prefill, recurrent", 10_000, "tokens", partial(Bench.prefill, model=RECURRENT)),
    Job("Prompt: prefill, attention", 2000, "tokens", partial(Bench.prefill, model=HYBRID), time_needs=100),
    Job("Cache: filling", 2000, "pages", Bench.filling),
    Job("Cache: 1,000 prompts when full", 2000, "pages", Bench.evicting, time_needs=1, memory_needs=1),
    Job("Queue", 256, "requests", Bench.queue),
]


def growth(usual: float, tenfold: float, least: float, needs: int) -> tuple[str, bool]:
    factor = max(tenfold, least) / max(usual, least)
    met = factor <= SLACK * needs
    return marked(f"{factor:.1f}x of {needs}x", met), met


def main() -> int:
    parser = common_parser(__doc__)
    parser.set_defaults(threads=1)
    parser.add_argument("--only", nargs="+", default=[""], help="the jobs whose names hold one of these")
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    print_header("Job", "Usual size", "CPU ms", "Growth, of what it needs", "MiB", "Growth, of what it needs")
    all_met = True
    for job in (job for job in JOBS if any(words in job.name for words in arguments.only)):
        with tempfile.TemporaryDirectory(dir=arguments.work) as folder:
            bench = Bench(arguments, Path(folder))
            usual, tenfold = job.measure(bench, job.usual), job.measure(bench, 10 * job.usual)
        time, time_met = growth(usual.seconds, tenfold.seconds, LEAST_SECONDS, job.time_needs)
        memory, memory_met = growth(usual.peak_bytes, tenfold.peak_bytes, LEAST_BYTES, job.memory_needs)
        milliseconds = f"{1000 * usual.seconds:,.0f} to {1000 * tenfold.seconds:,.0f}"
        mebibytes = f"{usual.peak_bytes / MIB:.1f} to {tenfold.peak_bytes / MIB:.1f}"
        print_row(job.name, f"{job.usual:,} {job.unit}", milliseconds, time, mebibytes, memory)
        all_met &= time_met and memory_met
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
