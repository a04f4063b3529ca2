"""Sends the same chat requests, one at a time, to Reprise and to llama-server."""

import argparse
import time
from dataclasses import dataclass
from pathlib import Path

from cache_traces import Request
from programs import run_batch
from servers import Server

ANSWER_TOKENS, CONTEXT = 4, 8192


@dataclass(frozen=True)
class Answer:
    prompt: str
    prompt_tokens: int
    computed: int
    first_token_ms: float
    reason: str = ""


@dataclass(frozen=True)
class Replay:
    answers: list[Answer]
    peak_bytes: int
    seconds: float


def replay_ours(arguments: argparse.Namespace, model: Path, requests: list[Request], *flags: object) -> Replay:
    """Runs the requests in a new process."""
    batch = {
        "batch_size": 1,
        "temperature": 0,
        "max_generate_length": ANSWER_TOKENS,
        "ignore_eos": True,
        "requests": [{"messages": request.messages} for request in requests],
    }
    shared = ["-m", model, "--threads", arguments.threads, "--kv", "f16", "--draft", "none"]
    sizes = ["--context", CONTEXT, "--memory", f"{arguments.memory}M"]
    responses, done = run_batch(arguments.reprise, batch, *shared, *sizes, *flags)
    answers = [
        Answer(
            response["formatted_complete_request"],
            response["prompt_tokens"],
            response["cache"]["computed_tokens"],
            response["time_to_first_token_ms"],
            response["cache"]["reason"],
        )
        for response in responses
    ]
    return Replay(answers, done.peak_bytes, done.seconds)


def tokenized_by_peer(peer: Server, prompt: str) -> list[int]:
    return list(peer.call("/tokenize", {"content": prompt, "add_special": True})["tokens"])


def answer_of_peer(peer: Server, request: Request) -> Answer:
    body = {"messages": request.messages, "temperature": 0, "max_tokens": ANSWER_TOKENS, "ignore_eos": True}
    response = peer.call("/v1/chat/completions", body)
    prompt = peer.call("/apply-template", body)["prompt"]
    timings = (response["timings"][key] for key in ("prompt_n", "prompt_ms"))
    return Answer(prompt, response["usage"]["prompt_tokens"], *timings)


def replay_peer(peer: Server, requests: list[Request]) -> Replay:
    start = time.perf_counter()
    answers = [answer_of_peer(peer, request) for request in requests]
    return Replay(answers, 1024 * peer.status("VmHWM"), time.perf_counter() - start)
