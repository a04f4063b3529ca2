"""Measures how far Reprise and llama.cpp stray from a model's stored weights, on files from both quantisers.

Each runtime runs each file, so this also shows that either loads the other's. Exits with 1 where our mean KL divergence
is more than 5% above that of llama.cpp on its own file.
"""

import argparse
import json
import re
import sys
from pathlib import Path

from programs import common_parser, print_header, print_row, quantized_by_peer, run

CONTEXT = 512
ALLOWANCE = 1.05
# What our quantiser calls each type, where it writes it.
PRECISIONS = {"Q8_0": "q8", "Q4_0": "q4", "Q4_K_M": None}


def our_divergence(arguments: argparse.Namespace, file: Path) -> float:
    options = ["--reference", arguments.model, "--context", CONTEXT, "--threads", arguments.threads, "--json"]
    return json.loads(run(arguments.reprise, "perplexity", arguments.text, "-m", file, *options).output)[
        "kl_divergence"
    ]


def peer_perplexity(arguments: argparse.Namespace, file: Path, *options: str) -> str:
    shared = ["-f", arguments.text, "-c", CONTEXT, "-t", arguments.threads]
    base = ["--kl-divergence-base", arguments.work / "stored.logits"]
    return run(arguments.peer / "llama-perplexity", "-m", file, *shared, *base, *options).output


def peer_divergence(arguments: argparse.Namespace, file: Path) -> float:
    found = re.search(r"Mean\s+KLD:\s+([\d.]+)", peer_perplexity(arguments, file, "--kl-divergence"))
    if not found:
        sys.exit("error: llama-perplexity printed no mean KL divergence. Give a text of at least 1,024 tokens.")
    return float(found[1])


def our_file(arguments: argparse.Namespace, precision: str) -> Path:
    file = arguments.work / f"ours-{precision}.gguf"
    file.unlink(missing_ok=True)
    run(arguments.reprise, "quantize", "-m", arguments.model, "--weights", precision, "-o", file)
    return file


def peer_file(arguments: argparse.Namespace, stored: Path, kind: str) -> Path:
    file = arguments.work / f"peer-{kind}.gguf"
    file.unlink(missing_ok=True)
    return quantized_by_peer(arguments.peer, stored, kind, file)


def main() -> int:
    parser = common_parser(__doc__, peer="llama.cpp")
    parser.add_argument("text", type=Path, help="a file of prose")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="with unquantised weights")
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)

    stored = our_file(arguments, "stored")
    # In fp32 throughout, like our reference: on 16-bit weights llama.cpp rounds the activations too.
    peer_perplexity(arguments, peer_file(arguments, stored, "F32"), "-ctk", "f32", "-ctv", "f32", "-fa", "off")

    print_header("Type", "Quantiser", "KL in Reprise", "KL in llama.cpp", "Reprise / llama.cpp on its own file")
    ratios = []
    for kind, precision in PRECISIONS.items():
        files = {"llama.cpp": peer_file(arguments, stored, kind)}
        if precision:
            files["Reprise"] = our_file(arguments, precision)
        theirs = {maker: peer_divergence(arguments, file) for maker, file in files.items()}
        for maker, file in files.items():
            ours = our_divergence(arguments, file)
            ratios.append(ours / theirs["llama.cpp"])
            print_row(kind, maker, f"{ours:.5f}", f"{theirs[maker]:.5f}", f"**{ratios[-1]:.3f}**")
    return 0 if max(ratios) <= ALLOWANCE else 1


if __name__ == "__main__":
    sys.exit(main())
