"""Times rank-16 adapters on every linear layer against the base model, and prints the ratios as a Markdown table.

Exits with 1 where a ratio is below 0.85.
"""

import argparse
import statistics
import sys
from dataclasses import dataclass
from pathlib import Path

from made_files import write_adapter
from programs import (
    common_parser,
    marked,
    print_header,
    print_row,
    ratios,
    run_batch,
    seeded_shape,
    spread,
)
from shapes import SHAPES, Shape, layer_shapes

RANK, ADAPTERS, BAR = 16, 4, 0.85
MODULES = {
    "attn_q": "self_attn.q_proj",
    "attn_k": "self_attn.k_proj",
    "attn_v": "self_attn.v_proj",
    "attn_output": "self_attn.o_proj",
    "ffn_gate": "mlp.gate_proj",
    "ffn_up": "mlp.up_proj",
    "ffn_down": "mlp.down_proj",
}


@dataclass(frozen=True)
class Test:
    streams: int
    adapters: int
    prompt: int
    answer: int


TESTS = {
    "prefill": Test(1, 1, 256, 1),
    "decode": Test(1, 1, 8, 17),
    "4 streams, 2 adapters": Test(4, 2, 8, 17),
    "4 streams, 4 adapters": Test(4, 4, 8, 17),
    "8 streams, 4 adapters": Test(8, 4, 8, 17),
}


def adapted_layers(shape: Shape) -> dict[str, tuple[int, ...]]:
    return {
        f"model.layers.{layer}.{module}": layer_shapes(shape, layer)[stored]
        for layer in range(shape.layers)
        for stored, module in MODULES.items()
    }


def prepare(name: str, work: Path) -> tuple[Path, dict[str, str]]:
    model = seeded_shape(name, work / f"{name}-F16.gguf")
    adapters = {str(seed): str(work / f"{name}-adapter-{seed}") for seed in range(ADAPTERS)}
    for seed, folder in enumerate(adapters.values()):
        write_adapter(Path(folder), adapted_layers(SHAPES[name]), RANK, seed)
    return model, adapters


def rates(
    arguments: argparse.Namespace, model: Path, weights: str, adapters: dict[str, str], test: Test
) -> list[float]:
    """Tokens a second of each turn, in one process: the base model, then the adapters, and so on."""
    requests = [
        {"prompt_token_ids": list(range(stream, stream + test.prompt))}
        | ({"lora_name": str(stream % test.adapters)} if adapted else {})
        for adapted in [False, True] * (arguments.rounds + 1)
        for stream in range(test.streams)
    ]
    settings: dict[str, object] = {
        "temperature": 0,
        "ignore_eos": True,
        "disable_spec_decode": True,
        "max_generate_length": test.answer,
    }
    settings |= {"batch_size": test.streams, "context_cache_lookup_policy": "bypass"}
    settings |= {"available_lora_weights": adapters, "requests": requests}
    flags = ["-m", model, "--weights", weights, "--threads", arguments.threads, "--context", 512]
    responses, _ = run_batch(arguments.reprise, settings, *flags)
    key, tokens = ("time_to_first_token_ms", test.prompt) if test.answer == 1 else ("generation_ms", test.answer - 1)
    turns = [responses[first : first + test.streams] for first in range(0, len(responses), test.streams)]
    # The first round warms up.
    return [sum(1000 * tokens / response[key] for response in turn) for turn in turns[2:]]


def main() -> int:
    parser = common_parser(__doc__)
    dense = ["smollm2-135m", "qwen3-0.6b"]
    parser.add_argument("--shapes", nargs="+", choices=dense, default=dense, help="of the models")
    parser.add_argument("--weights", nargs="+", default=["q8", "q4"], help="as the program's flag takes them")
    parser.add_argument("--rounds", type=int, default=9, help="turns of each side")
    arguments = parser.parse_args()
    arguments.work = arguments.work.resolve()

    print_header("Model", "Test", "Base", "With adapters", "Ratio (range)")
    lowest = 1.0
    for name in arguments.shapes:
        model, adapters = prepare(name, arguments.work)
        for weights in arguments.weights:
            for label, test in TESTS.items():
                turns = rates(arguments, model, weights, adapters, test)
                base, adapted = turns[::2], turns[1::2]
                paired = ratios(adapted, base)
                lowest = min(lowest, statistics.median(paired))
                medians = [f"{statistics.median(side):,.1f}" for side in (base, adapted)]
                verdict = marked(spread(paired, ".2f"), statistics.median(paired) >= BAR)
                print_row(f"{name} {weights}", label, *medians, verdict)
    return 0 if lowest >= BAR else 1


if __name__ == "__main__":
    sys.exit(main())
