#!/usr/bin/env python3
"""Writes tests/fixtures/heads: tiny EAGLE-3 and MTP heads for the tiny models, with the drafts of speculators.

    tools/make_head_fixtures.py --llama-cpp PATH   # needs speculators 0.9.0 and a llama.cpp source tree

Run it again after the generators of the models. In each folder, expected.json has a prompt, the target's greedy token
after it, and the head's greedy chain after that. expected.safetensors has the head's logits at `rows` of the prompt, of
which the last gives the chain's first token, and then for the rest of the chain.
"""

import json
import os
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from make_lfm2_qwen35_fixtures import FAMILIES as QWEN_FAMILIES
from make_model_fixtures import FIXTURES as MODELS
from make_model_fixtures import (
    TOKENIZER_SIZE,
    Config,
    Shapes,
    convert_to_gguf,
    load,
    parse_llama_cpp,
    random_tensor,
    shapes_by_expert,
    write_json,
)
from safetensors.torch import load_file, save_file
from speculators.config import SpeculatorsConfig, VerifierConfig
from speculators.convert.mtp import MTPConverter
from speculators.models.eagle3 import Eagle3DraftModel, Eagle3SpeculatorConfig
from speculators.models.mtp import MTPDraftModel
from speculators.proposals.greedy import GreedyTokenProposalConfig
from torch import Tensor

HEADS = MODELS.parent / "heads"
PROMPT = torch.randint(3, TOKENIZER_SIZE, (37,), generator=torch.Generator().manual_seed(4)).tolist()
ROWS = [0, 9, len(PROMPT) - 1]
CHAIN = 4
LAYER: Config = {
    "model_type": "llama",
    "vocab_size": TOKENIZER_SIZE,
    "hidden_size": 96,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 3,
    "num_key_value_heads": 1,
    "head_dim": 12,
    "max_position_embeddings": 2048,
    "rms_norm_eps": 0.02,
    "rope_theta": 70.0,
}
WINDOW = {"use_sliding_window": True, "sliding_window": 7, "layer_types": ["sliding_attention", "full_attention"]}

# Given the prompt, the sampled token and the chain so far: the logits at ROWS, and at each token of the chain.
Drafter = Callable[[list[int]], Tensor]


@dataclass
class Eagle:
    target: str
    taps: list[int]
    layer: Config
    options: Config
    vocabulary: int = 70
    shared: tuple[str, ...] = ("embed_tokens.weight",)  # with the target, and so left out of the file
    original_layout: bool = False
    # Past a draft's first token, speculators' training mask holds a window still, where a running head moves it.
    chain: int = CHAIN


EAGLES = {
    "eagle_speculators": Eagle("llama", [0, 1, 2], {}, {"norm_before_residual": True}, shared=()),
    "eagle_original": Eagle("gemma3", [1, 3, 4], {}, {}, original_layout=True),
    "eagle_deep": Eagle(
        "qwen3_5",
        [1, 3],
        {"model_type": "qwen3", "num_hidden_layers": 2, "attention_bias": True},
        {"fc_norm": True, "norm_output": True},
        TOKENIZER_SIZE,
        ("embed_tokens.weight", "lm_head.weight"),
    ),
    "eagle_window": Eagle(
        "qwen2", [0, 1], {"model_type": "qwen3", "num_hidden_layers": 2, **WINDOW}, {"norm_before_fc": True}, chain=1
    ),
}
MTPS = {"mtp_dense": "qwen3_5", "mtp_experts": "qwen3_5_moe"}
CONVERTED = "mtp_experts"


def outputs_of(module: Any, run: Callable[[], Any]) -> list[Tensor]:
    outputs: list[Tensor] = []
    with module.register_forward_hook(lambda _module, _inputs, output: outputs.append(output[0])):
        run()
    return outputs


def residual_streams(target: Any, tokens: list[int]) -> list[Tensor]:
    """The input of each layer, and the last one's output, for which transformers gives the normalised rows."""
    run = lambda: target(torch.tensor([tokens]), output_hidden_states=True)  # noqa: E731
    return [*(state[0] for state in run().hidden_states[:-1]), *outputs_of(target.model.layers[-1], run)]


def write_expected(folder: Path, target_folder: Path, drafter: Drafter, ids: Tensor, length: int) -> None:
    sampled = int(load(target_folder)(torch.tensor([PROMPT])).logits[0, -1].argmax())
    chain: list[int] = []
    for _ in range(length):
        logits = drafter([*PROMPT, sampled, *chain])
        best, second = logits[-1].topk(2).values
        assert best - second > 0.005, f"{folder.name}: rounding could change the chain"
        chain.append(int(ids[logits[-1].argmax()]))
    save_file({"logits": logits.contiguous()}, folder / "expected.safetensors")
    target = str(target_folder.relative_to(MODELS.parent))
    expected = {"target": target, "prompt": PROMPT, "rows": ROWS, "sampled": sampled, "chain": chain}
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")


def save_eagle(folder: Path, case: Eagle, config: Any, tensors: dict[str, Tensor]) -> None:
    if case.original_layout:
        tensors = {name.replace("layers.0.", "midlayer."): tensor for name, tensor in tensors.items()}
        outputs = {"eagle_aux_hidden_state_layer_ids": [tap - 1 for tap in case.taps], "use_aux_hidden_state": True}
        own = {"architectures": ["LlamaForCausalLMEagle3"], "draft_vocab_size": case.vocabulary}
        write_json(folder / "config.json", LAYER | case.layer | own | {"eagle_config": outputs})
    else:
        config.speculators_config.verifier.name_or_path = case.target
        config.save_pretrained(folder)
        (folder / "config.py").unlink()
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})


def write_eagle(folder: Path, case: Eagle) -> None:
    verifier = VerifierConfig(name_or_path=str(MODELS / case.target), architectures=[])
    config = Eagle3SpeculatorConfig(
        transformer_layer_config=LAYER | case.layer,
        draft_vocab_size=case.vocabulary,
        eagle_aux_hidden_state_layer_ids=case.taps,
        speculators_config=SpeculatorsConfig(
            algorithm="eagle3",
            proposal_methods=[GreedyTokenProposalConfig()],
            default_proposal_method="greedy",
            verifier=verifier,
        ),
        **case.options,
    )
    config.transformer_layer_config._attn_implementation = "eager"
    head = Eagle3DraftModel(config).eval()
    tensors = {
        name: random_tensor(f"head.{name}", tuple(parameter.shape))
        for name, parameter in head.named_parameters()
        if name not in case.shared and not name.startswith("verifier_")
    }
    ids = torch.randperm(TOKENIZER_SIZE, generator=torch.Generator().manual_seed(3))[: case.vocabulary].sort().values
    if case.vocabulary < TOKENIZER_SIZE:
        tensors |= {"d2t": ids - torch.arange(len(ids)), "t2d": torch.isin(torch.arange(TOKENIZER_SIZE), ids)}
    head.load_state_dict(tensors, strict=False)
    head.load_verifier_weights()
    target = load(MODELS / case.target)

    def drafter(tokens: list[int]) -> Tensor:
        streams = residual_streams(target, tokens[:-1])
        taps = torch.cat([streams[tap] for tap in case.taps], dim=-1)[None]
        following = torch.tensor([tokens[1:]])
        steps = len(tokens) - len(PROMPT)
        first, *later = outputs_of(
            head.lm_head, lambda: head(taps, following, torch.zeros_like(following), ttt_steps=steps)
        )
        return torch.cat([first[ROWS], *(logits[ROWS[-1:]] for logits in later)])

    write_expected(folder, MODELS / case.target, drafter, ids, case.chain)
    save_eagle(folder, case, config, tensors)


def mtp_tensors(family: str, model: dict[str, Tensor]) -> dict[str, Tensor]:
    """As published: shaped like a layer of attention, but with a tensor for each expert's matrix."""
    norms = ("pre_fc_norm_embedding", "pre_fc_norm_hidden", "norm")
    shapes: Shapes = {f"mtp.{name}.weight": (96,) for name in norms}
    shapes["mtp.fc.weight"] = (96, 192)
    shapes |= shapes_by_expert(
        (f"mtp.layers.0.{name.partition('.layers.1.')[2]}", tensor)
        for name, tensor in model.items()
        if ".layers.1." in name and not name.endswith(".bias")
    )
    return {name: QWEN_FAMILIES[family].tensor(name, shape) for name, shape in shapes.items()}


def write_mtp(folder: Path, family: str) -> None:
    """The model's own files are linked, and the head is a second shard."""
    for source in (MODELS / family).iterdir():
        name = "base.safetensors" if source.name == "model.safetensors" else source.name
        (folder / name).symlink_to(os.path.relpath(source, folder))
    model = load_file(folder / "base.safetensors")
    tensors = mtp_tensors(family, model)
    save_file(tensors, folder / "mtp.safetensors", {"format": "pt"})
    shards = dict.fromkeys(model, "base.safetensors") | dict.fromkeys(tensors, "mtp.safetensors")
    write_json(folder / "model.safetensors.index.json", {"metadata": {}, "weight_map": shards})

    with tempfile.TemporaryDirectory() as scratch:
        MTPConverter().convert(folder, scratch, str(folder), num_speculative_steps=1, validate=False)
        head = MTPDraftModel.from_pretrained(scratch).float().eval()
    target = load(folder)

    def drafter(tokens: list[int]) -> Tensor:
        # speculators trains each further step on that step's keys alone. A running head keeps all keys, so here each
        # further step is a first step over rows that end in the head's own.
        hidden = target.model(torch.tensor([PROMPT])).last_hidden_state[0]
        while True:
            padded = torch.tensor([[*tokens[: len(hidden) + 1], 0]])
            (output,) = outputs_of(head.mtp_layers[0], lambda: head(padded, hidden[None]))  # noqa: B023
            if len(hidden) + 1 == len(tokens):
                return head.lm_head(torch.cat([output[ROWS], output[len(PROMPT) :]]))
            hidden = torch.cat([hidden, output[-1:]])

    write_expected(folder, folder, drafter, torch.arange(TOKENIZER_SIZE), CHAIN)
    if folder.name == CONVERTED:
        with tempfile.TemporaryDirectory() as scratch:
            copy = Path(shutil.copytree(MODELS / family, Path(scratch) / family))
            save_file(model | tensors, copy / "model.safetensors", {"format": "pt"})
            convert_to_gguf(copy, folder / "model.gguf", json.loads((copy / "config.json").read_text()))


def main() -> None:
    parse_llama_cpp(__doc__)
    torch.set_grad_enabled(False)
    torch.compiler.set_stance("force_eager")
    shutil.rmtree(HEADS, ignore_errors=True)
    for name in (*EAGLES, *MTPS):
        (HEADS / name).mkdir(parents=True)
    for name, case in EAGLES.items():
        write_eagle(HEADS / name, case)
    for name, family in MTPS.items():
        write_mtp(HEADS / name, family)


if __name__ == "__main__":
    main()
