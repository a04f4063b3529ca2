"""What the context cache costs where nothing hits, as processor time over that of --no-reuse.

Both sides run at once on one core, so that whatever slows the machine slows both alike.
"""

import argparse
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from cache_runtimes import ANSWER_TOKENS
from cache_traces import Writer, message
from servers import Server, serve_ours

PROMPT_SIZES, CONTEXT, PAUSE_SECONDS = (700, 60, 400, 200), 768, 0.4
# Room for that context alone, so that each request evicts the one before it.
FULL_CACHE = ["--page-size", "32", "--cache-pages", "24"]


def seconds_to_answer(body: dict[str, object], server: Server) -> float:
    before = server.processor_seconds()
    response = server.call("/v1/chat/completions", body)
    seconds = server.processor_seconds() - before
    if response["cache"]["reused_tokens"] > 0:
        sys.exit("error: a request hit the cache in spite of its own salt.")
    return seconds


def cost_on_core(arguments: argparse.Namespace, model: Path, sizes: list[str], pause: float, core: int) -> float:
    """Without a pause it counts all that the servers do, and with one only what a client waits for."""
    os.sched_setaffinity(0, {core})
    flags = ["-m", model, "--threads", 1, "--draft", "none", "--context", CONTEXT, *sizes]
    writer = Writer(arguments.seed)
    with ExitStack() as stack, ThreadPoolExecutor(2) as clients:
        servers = [stack.enter_context(serve_ours(arguments, [*flags, *more])) for more in ([], ["--no-reuse"])]

        def ask(salt: int, size: int) -> list[float]:
            messages = [message("system", writer.text(size // 4)), message("user", writer.text(size * 3 // 4))]
            body = {"messages": messages, "max_tokens": ANSWER_TOKENS, "ignore_eos": True, "cache_salt": salt}
            seconds = list(clients.map(partial(seconds_to_answer, body), servers))
            time.sleep(pause)
            return seconds

        # Both sides fault in their weights and their first pages.
        ask(-1, max(PROMPT_SIZES))
        start = [server.processor_seconds() for server in servers]
        answers = [ask(salt, size) for salt, size in enumerate(PROMPT_SIZES)]
        in_all = [server.processor_seconds() - before for server, before in zip(servers, start, strict=True)]
    on, off = [sum(side) for side in zip(*answers, strict=True)] if pause else in_all
    return on / off - 1


def no_hit_costs(arguments: argparse.Namespace, model: Path) -> list[list[float]]:
    """For a cache that grows between pauses, one that grows without, and a full one: a figure for each run."""
    cores = sorted(os.sched_getaffinity(0))[:2] * max(1, arguments.rounds // 2)
    with ProcessPoolExecutor(len(set(cores))) as pool:
        return [
            list(pool.map(partial(cost_on_core, arguments, model, sizes, pause), cores))
            for sizes, pause in (([], PAUSE_SECONDS), ([], 0), (FULL_CACHE, 0))
        ]
