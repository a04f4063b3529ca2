#!/usr/bin/env python3
"""Trains an EAGLE-3 head for a chat model on that model's own answers, and writes it in the speculators format.

    tools/train_eagle.py HuggingFaceTB/SmolLM2-135M-Instruct my-head
    reprise chat -m HuggingFaceTB/SmolLM2-135M-Instruct --draft my-head

Needs torch 2.9 or later, transformers and the reprise command. The head is saved after every epoch. The answers and
hidden states stay in OUTPUT/work, so a second run goes straight to training; delete that folder when you are done.
"""

import argparse
import json
import random
import shutil
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from eagle_data import Sample, ask, commonest_tokens, trace
from eagle_head import Head
from eagle_prompts import HELD_OUT_EVERY, make_prompts
from torch import Tensor
from torch.nn import functional
from transformers import AutoModelForCausalLM, AutoTokenizer

HELD_OUT = 48  # prompts, at most
BATCH = 8
STEPS = 3  # of a draft
STEP_DECAY = 0.6  # a later step counts only where the earlier ones were right
ONE_STEP_SHARE = 0.6  # of the training: the first step is the one that matters most, and alone it is cheap
TEMPERATURE = 0.7
FEATURE_WEIGHT = 2.0
LEARNING_RATE = 3e-3
WARM_UP = 20


def run_steps(head: Head, batch: list[Sample], steps: int) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """For each step, at the rows whose draft starts and ends in an answer: the head's output, the target's, and the
    token that follows."""
    tokens, taps, final = (
        torch.nn.utils.rnn.pad_sequence([getattr(sample, field) for sample in batch], batch_first=True)
        for field in ("tokens", "taps", "final")
    )
    rows = torch.arange(tokens.shape[1])
    with torch.autocast("cpu", torch.bfloat16, enabled=head.output.dtype == torch.bfloat16):
        outputs = head(tokens, taps, steps)
    for step, output in enumerate(outputs):
        mask = torch.stack([(rows >= s.prompt_length - 1) & (rows + step + 2 < len(s.tokens)) for s in batch])
        yield output[mask], final.roll(-step - 1, dims=1)[mask], tokens.roll(-step - 2, dims=1)[mask]


def loss_of(head: Head, batch: list[Sample], steps: int) -> Tensor:
    """The target's whole distribution and its last hidden state teach far more per token than its choice does."""
    losses = []
    for step, (output, final, _) in enumerate(run_steps(head, batch, steps)):
        if len(output) == 0:
            break
        wanted = (head.logits(final) / TEMPERATURE).softmax(dim=-1)
        distance = functional.mse_loss(output, final.float()) / final.float().square().mean()
        loss = functional.cross_entropy(head.logits(output) / TEMPERATURE, wanted) + FEATURE_WEIGHT * distance
        losses.append(STEP_DECAY**step * loss)
    return torch.stack(losses).sum()


@torch.no_grad()
def acceptance_length(head: Head, samples: list[Sample]) -> float:
    """The tokens that one pass of the target gives on these greedy answers, with drafts of STEPS tokens."""
    passes = tokens = 0
    for sample in samples:
        hits = [
            (head.vocabulary[head.logits(output).argmax(dim=-1)] == following).tolist()
            for output, _, following in run_steps(head, [sample], STEPS)
        ]
        row = 0
        while row < len(hits[0]):
            row += 1 + next((step for step, hit in enumerate(hits) if row >= len(hit) or not hit[row]), STEPS)
            passes += 1
        tokens += row
    return tokens / max(passes, 1)


def train(head: Head, samples: list[Sample], epochs: int) -> Iterator[float]:
    """Gives the mean loss after each epoch."""
    matrices = [parameter for parameter in head.parameters() if parameter.ndim == 2]
    gains = [parameter for parameter in head.parameters() if parameter.ndim == 1]
    optimizers = [
        torch.optim.Muon(matrices, LEARNING_RATE, momentum=0.9, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(gains, LEARNING_RATE, weight_decay=0),
    ]
    total = epochs * -(-len(samples) // BATCH)
    done = 0
    for _ in range(epochs):
        # Sequences of like length need little padding.
        samples = sorted(samples, key=lambda sample: len(sample.tokens) * random.uniform(0.9, 1.1))
        batches = [samples[first : first + BATCH] for first in range(0, len(samples), BATCH)]
        random.shuffle(batches)
        losses = []
        for batch in batches:
            loss = loss_of(head, batch, 1 if done < ONE_STEP_SHARE * total else STEPS)
            loss.backward()
            torch.nn.utils.clip_grad_norm_(head.parameters(), 1.0)
            for optimizer in optimizers:
                optimizer.param_groups[0]["lr"] = LEARNING_RATE * min((done + 1) / WARM_UP, 1 - done / total)
                optimizer.step()
                optimizer.zero_grad()
            losses.append(loss.item())
            done += 1
        yield sum(losses) / len(losses)


def read_prompts(arguments: argparse.Namespace) -> tuple[list[str], list[str]]:
    if arguments.prompts is None:
        training, held_out = make_prompts(arguments.count, seed=0)
        return training, held_out[:HELD_OUT]
    prompts = list(dict.fromkeys(line for line in arguments.prompts.read_text().splitlines() if line.strip()))
    if len(prompts) < HELD_OUT_EVERY:
        raise SystemExit(f"error: {arguments.prompts} has {len(prompts)} prompts. Give at least {HELD_OUT_EVERY}.")
    random.Random(0).shuffle(prompts)
    split = min(HELD_OUT, len(prompts) // HELD_OUT_EVERY)
    return prompts[split:][: arguments.count], prompts[:split]


def collect(
    arguments: argparse.Namespace, target: Any, taps: list[int], name: str, prompts: list[str], sampling: dict[str, Any]
) -> list[Sample]:
    command = [arguments.reprise, "batch", "--model", arguments.model, "--threads", str(torch.get_num_threads())]
    work = arguments.output / "work"
    work.mkdir(parents=True, exist_ok=True)
    print(f"Answering {len(prompts)} {name} prompts", flush=True)
    responses = ask(command, prompts, {**sampling, "max_generate_length": arguments.max_tokens}, work / f"{name}.json")
    path = work / f"{name}-{zlib.crc32(json.dumps([arguments.model, responses]).encode()):08x}.pt"
    if not path.exists():
        samples = trace(target, AutoTokenizer.from_pretrained(arguments.model), responses, taps)
        torch.save([vars(sample) for sample in samples], work / "part")
        (work / "part").replace(path)
    samples = [Sample(**fields) for fields in torch.load(path, mmap=True, weights_only=True)]
    return [sample for sample in samples if len(sample.tokens) > sample.prompt_length + 1]


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="a folder or a hub name, with safetensors weights")
    parser.add_argument("output", type=Path, help="the head's folder")
    parser.add_argument("--prompts", type=Path, help="a file with one prompt a line (built-in prompts)")
    parser.add_argument("--count", type=positive, default=1200, help="the most prompts to train on (%(default)s)")
    parser.add_argument("--max-tokens", type=positive, default=160, help="the longest answer (%(default)s)")
    parser.add_argument("--vocabulary", type=positive, default=4096, help="tokens the head can draft (%(default)s)")
    parser.add_argument("--epochs", type=positive, default=3, help="passes over the answers (%(default)s)")
    parser.add_argument("--threads", type=positive, default=torch.get_num_threads())
    parser.add_argument("--dtype", choices=["bfloat16", "float32"], default="bfloat16", help="float32 for older CPUs")
    parser.add_argument("--reprise", default="reprise", help="the command's path")
    arguments = parser.parse_args()
    if shutil.which(arguments.reprise) is None:
        parser.error(f"{arguments.reprise} is not a command. Install it, or give its path with --reprise.")
    if arguments.prompts is not None and not arguments.prompts.is_file():
        parser.error(f"{arguments.prompts} is not a file.")
    if (arguments.output / "config.json").exists() and not (arguments.output / "work").exists():
        parser.error(f"{arguments.output} holds a model, which would be overwritten. Give a new folder.")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    torch.set_num_threads(arguments.threads)
    torch.manual_seed(0)
    random.seed(0)
    training_prompts, held_out_prompts = read_prompts(arguments)
    target = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=getattr(torch, arguments.dtype))
    config = target.config.get_text_config()
    layers = config.num_hidden_layers
    taps = sorted({layer for layer in (2, layers // 2, layers - 3) if 0 <= layer < layers})
    held_out = collect(arguments, target, taps, "held_out", held_out_prompts, {"temperature": 0})
    training = collect(arguments, target, taps, "training", training_prompts, {"temperature": TEMPERATURE, "top_k": 40})
    if not training:
        raise SystemExit("error: no answer has two tokens to learn from. Raise --max-tokens, or use other prompts.")
    (arguments.output / "held_out.txt").write_text("".join(f"{prompt}\n" for prompt in held_out_prompts))

    head = Head(target, taps, commonest_tokens(training, config.vocab_size, arguments.vocabulary))
    # The target's last norm sets the scale that its output projection expects.
    finals = torch.cat([sample.final for sample in training[-BATCH:]]).float()
    head.norm.weight.data.copy_(finals.square().mean(dim=0).sqrt())
    print(f"Training on {sum(len(s.tokens) - s.prompt_length for s in training):,} tokens of answers", flush=True)
    start = time.process_time()
    for epoch, loss in enumerate(train(head, training, arguments.epochs), start=1):
        head.save(arguments.output, arguments.model, target)
        length, seconds = acceptance_length(head, held_out), time.process_time() - start
        print(f"Epoch {epoch}: loss {loss:.3f}, acceptance length {length:.2f}, {seconds:.0f} s of CPU", flush=True)


if __name__ == "__main__":
    main()
