"""What an EAGLE-3 head learns from: a model's own answers, and its hidden states along them."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

BATCH = 48
CHUNK = 8  # sequences in one pass of the target


@dataclass
class Sample:
    tokens: torch.Tensor  # the prompt and the answer
    prompt_length: int
    taps: torch.Tensor  # [token, tap, channel]
    final: torch.Tensor  # [token, channel]: what the target's output projection reads


def ask(command: list[str], prompts: list[str], settings: dict[str, Any], path: Path) -> list[dict[str, Any]]:
    """Runs `reprise batch`, which goes on where an interrupted run stopped."""
    requests = [
        {"messages": [{"role": "user", "content": prompt}], "sampling_seed": index}
        for index, prompt in enumerate(prompts)
    ]
    text = json.dumps({"batch_size": BATCH, **settings, "requests": requests})
    source = path.with_suffix(".requests.json")
    if not source.exists() or source.read_text() != text:
        path.unlink(missing_ok=True)
        source.write_text(text)
    resume = ["--resume"] if path.exists() else []
    subprocess.run([*command, str(source), "--output", str(path), "--max-batch", str(BATCH), *resume], check=True)
    responses: list[dict[str, Any]] = json.loads(path.read_text())["responses"]
    return responses


@torch.no_grad()
def trace(model: Any, tokenizer: Any, responses: list[dict[str, Any]], layers: list[int]) -> list[Sample]:
    """Runs the target over each prompt and answer. Tap n is the input of layer n."""
    texts = []
    for response in responses:
        prompt = tokenizer(response["formatted_complete_request"], add_special_tokens=False).input_ids
        texts.append((torch.tensor(prompt + response["output_token_ids"]), len(prompt)))
    texts.sort(key=lambda text: len(text[0]))
    samples = []
    for first in range(0, len(texts), CHUNK):
        chunk = texts[first : first + CHUNK]
        # Padding comes last, where no real token sees it.
        padded = torch.nn.utils.rnn.pad_sequence([tokens for tokens, _ in chunk], batch_first=True)
        output = model.base_model(padded, output_hidden_states=True, use_cache=False)
        taps = torch.stack([output.hidden_states[layer] for layer in layers], dim=2)
        final = output.last_hidden_state
        for row, (tokens, prompt_length) in enumerate(chunk):
            end = len(tokens)
            samples.append(Sample(tokens, prompt_length, taps[row, :end].clone(), final[row, :end].clone()))
    return samples


def commonest_tokens(samples: list[Sample], vocabulary: int, count: int) -> torch.Tensor:
    """Ascending. Among equally common tokens the lower ids win, since BPE numbers the common ones first."""
    counts = torch.bincount(torch.cat([s.tokens[s.prompt_length :] for s in samples]), minlength=vocabulary)
    return counts.argsort(descending=True, stable=True)[:count].sort().values
