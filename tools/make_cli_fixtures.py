#!/usr/bin/env python3
"""Writes tests/fixtures/cli/expected.json: what transformers makes of the tiny models, for the command's tests.

Needs torch and transformers. Run it again after make_model_fixtures.py.
"""

from pathlib import Path
from typing import Any

import torch
from make_model_fixtures import write_lines
from transformers import AutoModelForCausalLM, AutoTokenizer

FIXTURES = Path(__file__).resolve().parent.parent / "tests" / "fixtures"
TEXT = (
    "The sky is blue, and at −5 °C the air is clear.\r\nThe light crosses more air at sunset 🌅, so the reds remain.\n"
)
MESSAGES = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Why is the sky blue?"}]
ANSWER_TOKENS = 8
CHUNK = 21


def load(family: str) -> Any:
    return AutoModelForCausalLM.from_pretrained(FIXTURES / "models" / family, dtype=torch.float32)


def greedy_answer(model: Any, tokenizer: Any, prompt: str) -> dict[str, Any]:
    tokens = tokenizer(prompt).input_ids
    ids: list[int] = []
    top = []
    for _ in range(ANSWER_TOKENS):
        best = model(torch.tensor([tokens + ids])).logits[0, -1].log_softmax(-1).topk(3)
        top.append(
            [[token, round(value, 5)] for token, value in zip(best.indices.tolist(), best.values.tolist(), strict=True)]
        )
        ids.append(int(best.indices[0]))
    assert not set(ids) & set(tokenizer.added_tokens_decoder), "the answer must not end early"
    return {"prompt": prompt, "prompt_ids": tokens, "ids": ids, "text": tokenizer.decode(ids), "top": top}


def scores(model: Any, reference: Any, tokens: list[int]) -> dict[str, float]:
    """Over the second half of each whole chunk."""
    chunks = torch.tensor(tokens[: len(tokens) // CHUNK * CHUNK]).view(-1, CHUNK)
    ours, theirs = (each(chunks).logits[:, CHUNK // 2 : -1].double().log_softmax(-1) for each in (model, reference))
    targets = chunks[:, CHUNK // 2 + 1 :, None]
    divergence = (theirs.exp() * (theirs - ours)).sum(-1)
    return {
        "context": CHUNK,
        "chunks": len(chunks),
        "scored_tokens": targets.numel(),
        "perplexity": (-ours.gather(-1, targets).mean()).exp().item(),
        "reference_perplexity": (-theirs.gather(-1, targets).mean()).exp().item(),
        "kl_divergence": divergence.mean().item(),
        "kl_divergence_error": divergence.std().item() / targets.numel() ** 0.5,
        "top_token_agreement": (ours.argmax(-1) == theirs.argmax(-1)).double().mean().item(),
    }


def main() -> None:
    torch.set_grad_enabled(False)
    llama = load("llama")
    tokenizer = AutoTokenizer.from_pretrained(FIXTURES / "models" / "llama")
    prompt = tokenizer.apply_chat_template(MESSAGES, tokenize=False, add_generation_prompt=True)
    marked = f"\ufeff<|im_start|>{TEXT}"
    expected = {
        "messages": MESSAGES,
        "chat": greedy_answer(llama, tokenizer, prompt),
        "raw": greedy_answer(llama, tokenizer, "The sky is"),
        "tokenize": {"text": marked, "ids": tokenizer(marked, add_special_tokens=False).input_ids},
        "text": TEXT,
        "llama_against_qwen2": scores(llama, load("qwen2"), tokenizer(TEXT).input_ids),
    }
    (FIXTURES / "cli").mkdir(exist_ok=True)
    write_lines(FIXTURES / "cli" / "expected.json", expected)


if __name__ == "__main__":
    main()
