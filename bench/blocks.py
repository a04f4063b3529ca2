#!/usr/bin/env python3
"""Times one block of each large model at its real width, with random weights, beside PyTorch on the same cores.

Needs torch, transformers and diffusers, and `cmake --build build --target block_bench`.
"""

import argparse
import math
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import blocks_omni
import blocks_sound
import blocks_video
import torch
from programs import common_parser, marked, print_header, print_row, run

TARGET = 1.2
TYPES = {"fp32": torch.float32, "bf16": torch.bfloat16}


@dataclass(frozen=True)
class Block:
    name: str  # as block.cpp knows it
    rows: int
    # Saves a checkpoint of one layer. It gives the reference's block, and a function that runs that once in a type.
    make: Callable[[Path, int], blocks_video.Made]
    weights: tuple[str, ...] = ("stored", "q8", "q4")


BLOCKS = [
    Block("omni-thinker", 512, blocks_omni.thinker),
    Block("omni-thinker", 8, blocks_omni.thinker),
    Block("omni-audio", 104, blocks_omni.audio_encoder, ("stored", "q8")),
    Block("h3-denoiser", 1024, blocks_video.denoiser),
    Block("h3-attention", 38_000, blocks_video.attention, ("stored",)),
    Block("h3-video-decoder", 1797, blocks_video.video_decoder, ("stored", "q8")),
    Block("code2wav-768", 37, partial(blocks_sound.code2wav, index=0), ("stored", "q8")),
    Block("code2wav-96", 37, partial(blocks_sound.code2wav, index=3), ("stored",)),
    Block("h3-audio-512", 575, partial(blocks_sound.audio_decoder, channels=512, frames=5), ("stored", "q8")),
    Block("h3-audio-8", 575, partial(blocks_sound.audio_decoder, channels=8, frames=800), ("stored",)),
]


def least_seconds(work: Callable[[], Any], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def promising_types() -> list[str]:
    """Without instructions for it, bf16 is so slow that a block would take minutes."""

    def product_seconds(dtype: torch.dtype) -> float:
        rows, matrix = torch.randn(256, 2048).to(dtype), torch.randn(2048, 2048).to(dtype)
        return least_seconds(lambda: torch.nn.functional.linear(rows, matrix), 3)

    times = {name: product_seconds(dtype) for name, dtype in TYPES.items()}
    print(
        "PyTorch's matrix product:", ", ".join(f"{seconds * 1000:.1f} ms in {name}" for name, seconds in times.items())
    )
    return [name for name, seconds in times.items() if seconds < 2 * min(times.values())]


def compare(block: Block, types: list[str], options: argparse.Namespace) -> bool:
    """Whether the block meets the target with the weights that a user gets by default."""
    theirs = dict.fromkeys(types, math.inf)
    ours = dict.fromkeys(block.weights, math.inf)
    with tempfile.TemporaryDirectory() as folder:
        module, call = block.make(Path(folder), block.rows)
        # The sides take turns, since a machine's speed drifts.
        for _ in range(options.turns):
            for name in types:
                work = partial(call, module.to(TYPES[name]), TYPES[name])
                theirs[name] = min(theirs[name], least_seconds(work, options.repeat))
            for weights in ours:
                done = run(options.reprise, block.name, folder, block.rows, weights, options.threads, options.repeat)
                ours[weights] = min(ours[weights], *map(float, done.output.split()))
    best, name = min((seconds, name) for name, seconds in theirs.items())
    for weights, seconds in ours.items():
        ratio = marked(f"{best / seconds:.2f}x", best / seconds >= TARGET)
        print_row(block.name, f"{block.rows:,}", f"{best:.3f} s, {name}", f"{seconds:.3f} s, {weights}", ratio)
    return best / ours.get("q8", ours[block.weights[0]]) >= TARGET


def main() -> None:
    parser = common_parser(__doc__, "block_bench")
    parser.add_argument("blocks", nargs="*", help="the starts of their names; all without any")
    parser.add_argument("--turns", type=int, default=2, help="for each side")
    parser.add_argument("--repeat", type=int, default=2, help="runs in each turn; the fastest of all counts")
    parser.add_argument("--rows", type=int, help="in place of each block's own")
    options = parser.parse_args()
    chosen = [block for block in BLOCKS if block.name.startswith(tuple(options.blocks) or "")]
    if not chosen:
        parser.error("the blocks are " + ", ".join(block.name for block in BLOCKS))
    torch.set_num_threads(options.threads)
    torch.set_grad_enabled(False)
    types = promising_types()
    print_header("Block", "Rows", f"PyTorch {torch.__version__}", "Reprise", "Ratio")
    met = [compare(replace(block, rows=options.rows or block.rows), types, options) for block in chosen]
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
