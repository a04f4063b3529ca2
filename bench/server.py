"""Times `reprise serve` beside llama-server on the same GGUF, and beside `reprise batch` on the same requests.

Exits with 1 where it is behind llama-server, or more than 3% behind `batch`.
"""

import argparse
import json
import re
import selectors
import socket
import statistics
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from cache_traces import Writer
from programs import common_parser, marked, print_header, print_row, ratios, run_batch, spread
from servers import LOOPBACK, serve_ours, serve_peer
from speed import model_file

PROMPT_TOKENS, ANSWER_TOKENS, CONTEXT, MOST_CLIENTS = 96, 64, 512, 8
LEAST_SHARE_OF_BATCH = 0.97
SETTINGS = {"temperature": 0, "ignore_eos": True}


@dataclass(frozen=True)
class Sample:
    rate: float  # generated tokens a second, from the first request to the last token
    first_token_ms: float = 0  # the mean over the clients


Runner = Callable[[list[str]], Sample]


def our_flags(arguments: argparse.Namespace) -> list[object]:
    sizes = ["--context", CONTEXT, "--max-batch", MOST_CLIENTS]
    return ["-m", arguments.model, "--threads", arguments.threads, "--kv", "f16", "--draft", "none", *sizes]


def stream_request(prompt: str) -> bytes:
    streaming = {"stream": True, "stream_options": {"include_usage": True}}
    body = json.dumps({"prompt": prompt, "max_tokens": ANSWER_TOKENS, **SETTINGS, **streaming})
    head = f"Host: {LOOPBACK}\r\nContent-Type: application/json\r\nConnection: close\r\nContent-Length: {len(body)}"
    return f"POST /v1/completions HTTP/1.1\r\n{head}\r\n\r\n{body}".encode()


def stream_all(port: int, prompts: list[str]) -> Sample:
    """Sends the prompts at once, each on its own connection."""
    with ExitStack() as stack, selectors.DefaultSelector() as selector:
        clients = [stack.enter_context(socket.create_connection((LOOPBACK, port))) for _ in prompts]
        received = dict.fromkeys(clients, b"")
        first_token: dict[socket.socket, float] = {}
        start = time.perf_counter()
        for client, prompt in zip(clients, prompts, strict=True):
            client.sendall(stream_request(prompt))
            selector.register(client, selectors.EVENT_READ)
        while selector.get_map():
            ready = {key.fileobj for key, _ in selector.select()}
            for client in (each for each in clients if each in ready):
                piece = client.recv(1 << 20)
                received[client] += piece
                if not piece:
                    selector.unregister(client)
                elif client not in first_token and b"data: {" in received[client]:
                    first_token[client] = time.perf_counter() - start
                    # From here it sleeps until the end, so as not to take a core from the server for every token.
                    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, 1 << 16)
        seconds = time.perf_counter() - start
    for text in received.values():
        if not re.search(rb'"completion_tokens":%d\b' % ANSWER_TOKENS, text):
            sys.exit(f"error: an answer lacks its {ANSWER_TOKENS} tokens: {text[-500:]!r}")
    return Sample(len(prompts) * ANSWER_TOKENS / seconds, 1000 * statistics.mean(first_token.values()))


def sample_batch(arguments: argparse.Namespace, prompts: list[str]) -> Sample:
    """By its own clock, after a batch of one-token requests that warms the new process."""
    requests = [{"messages": [{"role": "user", "content": prompt}]} for prompt in prompts]
    warm_up = [{"messages": [{"role": "user", "content": "0"}], "max_generate_length": 1}] * len(prompts)
    settings = {"batch_size": len(prompts), "max_generate_length": ANSWER_TOKENS, "apply_chat_template": False}
    batch = {**SETTINGS, **settings, "requests": warm_up + requests}
    responses = run_batch(arguments.reprise, batch, *our_flags(arguments))[0][len(prompts) :]
    start = min(each["queue_ms"] for each in responses)
    end = max(each["queue_ms"] + each["time_to_first_token_ms"] + each["generation_ms"] for each in responses)
    return Sample(1000 * sum(len(each["output_token_ids"]) for each in responses) / (end - start))


def take_turns(runners: list[Runner], writer: Writer, clients: int, rounds: int) -> list[list[Sample]]:
    """Each round has new prompts, so that no cache helps, and reverses the order of the one before."""
    samples: list[list[Sample]] = [[] for _ in runners]
    for index in range(rounds):
        prompts = [writer.text(PROMPT_TOKENS) for _ in range(clients)]
        for runner, own in list(zip(runners, samples, strict=True))[:: -1 if index % 2 else 1]:
            own.append(runner(prompts))
    return samples


def report(label: str, ours: list[float], theirs: list[float], gains: list[float], least: float) -> bool:
    met = statistics.median(gains) >= least
    print_row(label, *(f"{statistics.median(each):,.0f}" for each in (ours, theirs)), marked(spread(gains, ".3f"), met))
    return met


def compare(arguments: argparse.Namespace, servers: list[Runner], writer: Writer, clients: int) -> bool:
    """Our server is the first. The peer is given its better setting for each figure."""
    samples = take_turns(servers, writer, clients, arguments.rounds)
    ours, *peers = ([sample.rate for sample in each] for each in samples)
    best = max(peers, key=statistics.median)
    met = report(f"{clients} | tokens a second | llama-server", ours, best, ratios(ours, best), 1)

    ours, *peers = ([sample.first_token_ms for sample in each] for each in samples)
    best = min(peers, key=statistics.median)
    met &= report(f"{clients} | ms to the first token | llama-server", ours, best, ratios(best, ours), 1)

    rounds = arguments.batch_rounds if clients == 1 else arguments.batch_rounds // 3
    samples = take_turns([servers[0], partial(sample_batch, arguments)], writer, clients, rounds)
    ours, batch = ([sample.rate for sample in each] for each in samples)
    label = f"{clients} | tokens a second | `reprise batch`"
    return report(label, ours, batch, ratios(ours, batch), LEAST_SHARE_OF_BATCH) and met


def main() -> int:
    parser = common_parser(__doc__, peer="llama.cpp")
    parser.add_argument("--model", type=Path, help="a GGUF, in place of the shape of SmolLM2-135M in Q8_0")
    parser.add_argument("--rounds", type=int, default=3, help="turns beside llama-server")
    parser.add_argument("--batch-rounds", type=int, default=72, help="turns beside `batch`; 8 clients take a third")
    parser.set_defaults(memory=1024)
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    arguments.model = arguments.model or model_file(arguments, "smollm2-135m", "Q8_0")

    with ExitStack() as stack:
        ports = [stack.enter_context(serve_ours(arguments, our_flags(arguments))).port]
        for flash_attention in ("on", "off"):
            flags = ["-np", str(MOST_CLIENTS), "-c", str(MOST_CLIENTS * CONTEXT), "-fa", flash_attention]
            ports.append(stack.enter_context(serve_peer(arguments, arguments.model, flags)).port)
        servers: list[Runner] = [partial(stream_all, port) for port in ports]
        writer = Writer(0)
        take_turns(servers, writer, 1, 1)
        print_header("Clients", "Figure", "Beside", "`reprise serve`", "The other", "Our gain (range)")
        met = [compare(arguments, servers, writer, clients) for clients in (1, MOST_CLIENTS)]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
