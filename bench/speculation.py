"""Times decoding with and without a drafter, turn about on the same requests, and prints a Markdown table.

Exits with 1 where an answer differs, or where n-gram drafting misses its aim: 2x where the answer quotes or edits the
prompt, and 0.97x elsewhere.
"""

import argparse
import statistics
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from programs import Response, common_parser, print_header, print_row, run_batch

NOTICE = (
    "The harbour library will close for repairs from the first Monday of March until the middle of May. During that "
    "time, books can be returned at the ferry office, which opens at seven every morning. Readers who have reserved a "
    "title will get a message when it is ready, and may collect it from the van that stops beside the fish market on "
    "Tuesdays and Fridays. No fines will be charged while the building is shut. The reading club moves to the back "
    "room of the bakery, and the children's hour moves to the primary school."
)
RECIPE = (
    "Warm the oven to 190 degrees and butter a shallow dish. Slice four large potatoes as thinly as you can, and lay "
    "them in rows with a little salt between the layers. Simmer two cups of milk with a crushed clove of garlic and a "
    "bay leaf, then pour it over the potatoes until they are almost covered. Scatter grated cheese on top and bake for "
    "fifty minutes, turning the dish once. Let it stand for ten minutes before serving, so that the sauce can thicken."
)
STACK = """class Stack:
    def __init__(self):
        self.items = []

    def push(self, item):
        self.items.append(item)

    def pop(self):
        if not self.items:
            raise IndexError("the stack is empty")
        return self.items.pop()

    def size(self):
        return len(self.items)
"""
QUOTES = [f"Repeat this text word for word.\n\n{text}" for text in (NOTICE, RECIPE)]
# Small models often copy a text and ignore the instruction. The default one does make these edits.
EDITS = [
    f"```python\n{STACK}```\n\nAdd a method `peek` to this class.",
    f"```python\n{STACK}```\n\nRewrite this class with the name `Pile` instead of `Stack`.",
    f"{NOTICE}\n\nRewrite this notice with April in place of March. Keep everything else.",
    f"{RECIPE}\n\nRewrite this recipe with turnips instead of potatoes. Keep everything else.",
]
PROSE = [
    "Write a story about a lighthouse keeper who finds a message in a bottle.",
    "Explain in detail why the seasons change.",
    "Describe a walk through an old city at night.",
    "Write an essay on whether cities should ban cars from their centres.",
    "Tell me about the history of bread.",
    "Write a long letter to a friend who has moved abroad.",
    "How do bees live together? Answer at length.",
    "Write a speech for the opening of a new school.",
]


@dataclass(frozen=True)
class Workload:
    prompts: list[str]
    temperature: float
    tokens: int
    aim: float
    streams: int = 1


WORKLOADS = {
    "quote": Workload(QUOTES, 0, 100, 2),
    "edit": Workload(EDITS, 0, 100, 2),
    "prose": Workload(PROSE, 0, 64, 0.97),
    "sampled": Workload(PROSE, 0.7, 64, 0.97),
    "streams": Workload(PROSE, 0.7, 64, 0.97, streams=8),
}


def answer(arguments: argparse.Namespace, work: Workload, turns: list[tuple[int, bool]], draft: str) -> list[Response]:
    """Runs one request for each turn, which is a prompt's place and whether it speculates."""
    batch = {
        "batch_size": work.streams,
        "temperature": work.temperature,
        "top_k": 50,
        "top_p": 1,
        "max_generate_length": work.tokens,
        "requests": [
            {
                "messages": [{"role": "user", "content": work.prompts[place]}],
                "sampling_seed": place,
                "disable_spec_decode": not speculates,
            }
            for place, speculates in turns
        ],
    }
    flags = ["-m", arguments.model, "--threads", arguments.threads, "--context", 1024, "--draft", draft]
    if arguments.draft_tokens and draft != "none":
        flags += ["--draft-tokens", arguments.draft_tokens]
    return run_batch(arguments.reprise, batch, *flags)[0]


def measure(arguments: argparse.Namespace, work: Workload) -> dict[bool, list[list[Response]]]:
    """The groups of requests that ran together, without and with speculation. Which goes first alternates."""
    places = range(len(work.prompts))
    groups: dict[bool, list[list[Response]]] = {False: [], True: []}
    if work.streams > 1:
        for turn in range(4 * arguments.rounds):
            speculates = turn % 4 in (1, 2)
            draft = arguments.draft if speculates else "none"
            groups[speculates].append(answer(arguments, work, [(place, speculates) for place in places], draft))
        return groups
    turns = [
        (place, (lap + place) % 2 == side) for lap in range(arguments.rounds) for place in places for side in (0, 1)
    ]
    for (_, speculates), response in zip(turns, answer(arguments, work, turns, arguments.draft), strict=True):
        groups[speculates].append([response])
    return groups


def decoded(group: list[Response]) -> int:
    """The first token of an answer comes from its prefill."""
    return sum(len(response["output_token_ids"]) - 1 for response in group)


def seconds(group: list[Response]) -> float:
    return float(max(response["generation_ms"] for response in group)) / 1000


def rate(groups: list[list[Response]]) -> float:
    return sum(map(decoded, groups)) / sum(map(seconds, groups))


def report(arguments: argparse.Namespace, name: str) -> bool:
    work = WORKLOADS[name]
    if work.prompts is PROSE and arguments.prompts:
        work = replace(work, prompts=arguments.prompts.read_text().splitlines())
    groups = measure(arguments, work)
    plain, drafted = ([response for group in groups[side] for response in group] for side in (False, True))
    if [response["output_token_ids"] for response in plain] != [response["output_token_ids"] for response in drafted]:
        sys.exit(f"error: speculation changed an answer of the workload {name}.")
    guesses, accepted = (sum(response["speculation"][key] for response in drafted) for key in ("drafted", "accepted"))
    # Neighbouring runs meet the same load on the machine.
    ratios = [seconds(before) / seconds(after) for before, after in zip(groups[False], groups[True], strict=True)]
    low, ratio, high = statistics.quantiles(ratios, method="inclusive")
    per_step = decoded(drafted) / (decoded(drafted) - accepted)
    share = f"{accepted / guesses:.0%} of {guesses:,}" if guesses else "none drafted"
    rates = (f"{rate(groups[side]):.0f}" for side in (False, True))
    print_row(name, *rates, f"{ratio:.2f}x ({low:.2f} to {high:.2f})", f"{per_step:.2f}", share)
    return arguments.draft != "ngram" or ratio >= work.aim


def main() -> None:
    parser = common_parser(__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct", help="the target")
    parser.add_argument("--draft", default="ngram", help="as for reprise")
    parser.add_argument("--draft-tokens", type=int, default=0, help="0 adapts")
    parser.add_argument("--rounds", type=int, default=3, help="times that each request is run each way")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS), help="which to run")
    parser.add_argument("--prompts", type=Path, help="in place of the prose prompts, one a line")
    arguments = parser.parse_args()
    print_header(
        "Workload", "Plain tokens/s", "With drafts", "Speed-up (quartiles)", "Tokens a step", "Guesses accepted"
    )
    met = [report(arguments, name) for name in arguments.workloads]
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
