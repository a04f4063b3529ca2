#!/usr/bin/env python3
"""Writes tests/fixtures/quantized: tiny checkpoints packed by each maker's library, with its own dequantisation.

    tools/make_quantized_fixtures.py awq gptq compressed modelopt fp8
    tools/make_quantized_fixtures.py compressed-act-order   # with compressed-tensors 0.15, since later ones dropped it

Needs torch and transformers 5.27, and for those makers autoawq 0.2.9, gptqmodel 7.7, compressed-tensors 0.21 and
nvidia-modelopt 0.49. A case's reference holds every ninth row of each dequantised matrix, in fp32, and the
log-probabilities that transformers gives with those matrices.
"""

import argparse
import json
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM

Tensors = dict[str, torch.Tensor]
# Gives a layer's stored tensors, by suffix, and its dequantised weight.
Packer = Callable[[str, torch.nn.Linear], tuple[Tensors, torch.Tensor]]

FIXTURES = Path(__file__).resolve().parent.parent / "tests" / "fixtures" / "quantized"
ROW_STEP = 9  # reaches every place in a packed word
TOKENS = torch.tensor([[3, 17, 30, 0, 8, 21, 5, 12]])
DENSE = {
    "model_type": "llama",
    "vocab_size": 32,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 32,
    "tie_word_embeddings": True,
}
EXPERTS = {"model_type": "qwen3_moe", "num_experts": 2, "num_experts_per_tok": 2, "moe_intermediate_size": 32}


def tiny_model(dtype: torch.dtype, **changes: Any) -> Any:
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**{**DENSE, **changes})).eval()
    model.config.architectures = [type(model).__name__]
    for name, weight in model.named_parameters():
        weight.requires_grad_(False)
        if "norm" in name:
            weight.uniform_(0.5, 1.5)
            continue
        # Rows and columns differ in size, so that another's scale would show.
        weight.normal_(0, weight.shape[-1] ** -0.5)
        weight *= (0.5 + torch.rand(weight.shape[-1])) * (0.5 + torch.rand(*weight.shape[:-1], 1))
        if "down_proj" in name:
            weight[..., 8, :].abs_()  # a zero point of 0, which GPTQ's first format borrows from the next row for
    return model.to(dtype)


def write_reference(folder: Path, dequantised: Tensors) -> torch.Tensor:
    """Runs the folder's model with these matrices in place of the packed ones."""
    config = json.loads((folder / "config.json").read_text())
    config.pop("quantization_config", None)
    plain = folder / "plain"
    plain.mkdir()
    (plain / "config.json").write_text(json.dumps(config))
    stored = load_file(folder / "model.safetensors")
    weights = {name: tensor for name, tensor in stored.items() if name.endswith(".weight")} | dequantised
    save_file({name: tensor.float().contiguous() for name, tensor in weights.items()}, plain / "model.safetensors")
    model, report = AutoModelForCausalLM.from_pretrained(plain, dtype=torch.float32, output_loading_info=True)
    assert not report["missing_keys"], report
    shutil.rmtree(plain)
    (folder / "generation_config.json").unlink(missing_ok=True)

    scores = model(TOKENS).logits[0].log_softmax(-1)
    rows = {name: matrix[::ROW_STEP].float().contiguous() for name, matrix in dequantised.items()}
    (folder / "reference").mkdir()
    save_file({"main": scores[:, :32].contiguous(), **rows}, folder / "reference" / "expected.safetensors")
    probe = {"tokens": TOKENS[0].tolist(), "rows": list(range(TOKENS.shape[1])), "ids": list(range(32))}
    (folder / "reference" / "expected.json").write_text(json.dumps(probe) + "\n")
    return scores


def fresh_folder(name: str) -> Path:
    shutil.rmtree(FIXTURES / name, ignore_errors=True)
    (FIXTURES / name).mkdir(parents=True)
    print(name)
    return FIXTURES / name


def write_packed(name: str, model: Any, settings: dict[str, Any], pack: Packer, skip: str = "lm_head") -> None:
    """Packs the saved matrices, among which each expert has its own, except the router and those named by `skip`."""
    folder = fresh_folder(name)
    model.save_pretrained(folder)
    stored, dequantised = load_file(folder / "model.safetensors"), {}
    for key in [key for key in stored if key.endswith(("_proj.weight", "lm_head.weight")) and skip not in key]:
        weight, layer = stored.pop(key), key.removesuffix(".weight")
        linear = torch.nn.Linear(weight.shape[1], weight.shape[0], bias=False)
        linear.weight.data = weight.clone()
        parts, dequantised[key] = pack(layer, linear)
        stored |= {f"{layer}.{suffix}": part.contiguous() for suffix, part in parts.items()}
    save_file(stored, folder / "model.safetensors", {"format": "pt"})
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps({**config, "quantization_config": settings}, indent=1) + "\n")
    write_reference(folder, dequantised)


def write_awq() -> None:
    from awq.models._config import AwqConfig
    from awq.modules.linear.gemm import WQLinear_GEMM
    from awq.quantize.quantizer import AwqQuantizer
    from awq.utils.packing_utils import dequantize_gemm

    def case(name: str, model: Any, group: int, skip: str) -> None:
        def pack(_: str, linear: torch.nn.Linear) -> tuple[Tensors, torch.Tensor]:
            settings = SimpleNamespace(group_size=group, zero_point=True, w_bit=4)
            linear.weight.data, scales, zeros = AwqQuantizer.pseudo_quantize_tensor(settings, linear.weight.data)
            packed = WQLinear_GEMM.from_linear(linear, 4, group, False, scales.T, zeros.T)
            return packed.state_dict(), dequantize_gemm(
                packed.qweight, packed.qzeros, packed.scales.float(), 4, group
            ).T

        config = AwqConfig(q_group_size=group, version="GEMM", modules_to_not_convert=[skip])
        write_packed(name, model, config.to_transformers_dict(), pack, skip)

    # Its vocabulary has room for the other fixtures' tokenizer.
    case("awq", tiny_model(torch.float16, vocab_size=300), 64, "k_proj")
    case("awq_experts", tiny_model(torch.float16, **EXPERTS), 32, "mlp.gate.")


def write_gptq() -> None:
    from gptqmodel.nn_modules.qlinear.torch import TorchLinear
    from gptqmodel.quantization import QuantizeConfig, Quantizer
    from gptqmodel.utils.model import convert_gptq_v1_to_v2_format_module, convert_gptq_v2_to_v1_format_module

    def case(name: str, changes: dict[str, Any], **options: Any) -> None:
        config = QuantizeConfig(**{"group_size": 32, "desc_act": False, "act_group_aware": False, **options})

        def pack(layer: str, linear: torch.nn.Linear) -> tuple[Tensors, torch.Tensor]:
            rows, columns = linear.weight.shape
            bits = config.dynamic_get(layer, "bits", config.bits)
            size = config.dynamic_get(layer, "group_size", config.group_size)
            places = torch.randperm(columns) if config.desc_act else torch.arange(columns)
            groups = (places // (size if size > 0 else columns)).int()
            quantizer = Quantizer(QuantizeConfig(bits=bits, sym=config.sym))
            quantizer.configure(perchannel=True)
            linear.float()
            scales, zeros = [], []
            for group in range(int(groups.max()) + 1):
                quantizer.find_params(linear.weight.data[:, groups == group], weight=True)
                scales.append(quantizer.scale)
                zeros.append(quantizer.zero)
            packed = TorchLinear(bits, size, config.sym, config.desc_act, columns, rows)
            packed.pack_original(linear, torch.cat(scales, 1), torch.cat(zeros, 1), groups)
            if config.format == "gptq":
                convert_gptq_v2_to_v1_format_module(packed, config)
            parts = {suffix: getattr(packed, suffix).clone() for suffix in ("qweight", "qzeros", "scales", "g_idx")}
            if config.format == "gptq":
                convert_gptq_v1_to_v2_format_module(packed, bits, torch.int32)
            packed.scales = packed.scales.float()
            return parts, TorchLinear.__base__.dequantize_weight(packed).T

        settings = {key: value for key, value in config.to_dict().items() if key != "meta"}
        write_packed(name, tiny_model(torch.float16, **changes), settings, pack, "none")

    case("gptq", {"intermediate_size": 96}, bits=4, group_size=64)  # the last group is short
    case("gptq_zero_points", {}, bits=4, sym=False)
    case("gptq_v2", {"tie_word_embeddings": False}, bits=4, sym=False, format="gptq_v2", lm_head=True)
    case("gptq_act_order", {}, bits=4, desc_act=True)
    widths = {"q_proj": {"bits": 2}, "k_proj": {"bits": 3}, "down_proj": {"bits": 4, "group_size": 16}}
    case("gptq_mixed", {}, bits=8, group_size=-1, dynamic={f"+:.*{key}": value for key, value in widths.items()})
    case("gptq_narrow_zero_points", {}, bits=3, sym=False, dynamic={"+:.*self_attn.*": {"bits": 2}})


def write_compressed_case(name: str, model: Any, groups: dict[str, Any], ignore: list[str]) -> None:
    from compressed_tensors import ModelCompressor
    from compressed_tensors.compressors.nvfp4 import base as nvfp4
    from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    def layers() -> Iterator[tuple[str, Any]]:
        return ((key, layer) for key, layer in model.named_modules() if hasattr(layer, "quantization_scheme"))

    apply_quantization_config(model, QuantizationConfig(config_groups=groups, ignore=["lm_head", *ignore]))
    for _, layer in layers():
        args, weight = layer.quantization_scheme.weights, layer.weight.data
        if hasattr(layer, "weight_g_idx"):
            layer.weight_g_idx.data = (torch.randperm(weight.shape[1]) // args.group_size).int()
            weight = weight[:, layer.weight_g_idx.argsort()]
        shape = layer.weight_scale.shape
        blocks = weight.reshape(shape[0], weight.shape[0] // shape[0], shape[-1], -1)
        whole = None
        if hasattr(layer, "weight_global_scale"):
            whole = layer.weight_global_scale.data = generate_gparam(weight.min(), weight.max())
        scale, zero = calculate_qparams(blocks.amin((1, 3)), blocks.amax((1, 3)), args, global_scale=whole)
        layer.weight_scale.data.copy_(scale.reshape(shape))
        if hasattr(layer, "weight_zero_point"):
            layer.weight_zero_point.data.copy_(zero.reshape(shape))
        for unused in ("input_scale", "input_global_scale"):
            if hasattr(layer, unused):
                getattr(layer, unused).data.fill_(0.25)

    folder = fresh_folder(name)
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(folder)
    compressor.update_config(str(folder))
    # In bf16 it would round its products, and for NVFP4 it takes no other type from its caller.
    for _, layer in layers():
        if layer.weight_scale.dtype == torch.bfloat16:
            layer.weight_scale.data = layer.weight_scale.data.float()
    with patch.object(nvfp4, "unpack_fp4_from_uint8", partial(nvfp4.unpack_fp4_from_uint8, dtype=torch.float32)):
        compressor.decompress_model(model)
    write_reference(folder, {f"{key}.weight": layer.weight.data for key, layer in layers()})


def integer_group(target: str, **weights: Any) -> dict[str, Any]:
    strategy = "group" if "group_size" in weights else "channel"
    return {"targets": [target], "weights": {"type": "int", "strategy": strategy, **weights}}


def write_compressed() -> None:
    from compressed_tensors.quantization import preset_name_to_scheme

    def case(name: str, *groups: Any, ignore: tuple[str, ...] = ()) -> None:
        numbered = {f"group_{index}": group for index, group in enumerate(groups)}
        write_compressed_case(f"compressed_{name}", tiny_model(torch.bfloat16), numbered, list(ignore))

    def preset(name: str, target: str) -> Any:
        return preset_name_to_scheme(name, [target])

    case("int4", integer_group("Linear", num_bits=4, group_size=32), ignore=("re:.*o_proj",))
    case(
        "zero_points",
        integer_group("re:.*self_attn.*_proj", num_bits=4, group_size=32, symmetric=False),
        integer_group("re:.*(gate|up)_proj", num_bits=6, group_size=32, symmetric=False),
        integer_group("re:.*down_proj", num_bits=8, symmetric=False),
    )
    case("int8", preset("W8A8", "re:.*self_attn.*_proj"), integer_group("re:.*mlp.*_proj", num_bits=8, group_size=64))
    blocks = preset("FP8_BLOCK", "re:.*mlp.*_proj")
    blocks.weights.block_structure, blocks.input_activations.group_size = [16, 32], 32
    case("fp8", preset("FP8", "re:.*[qk]_proj"), preset("FP8_DYNAMIC", "re:.*[vo]_proj"), blocks)
    case("nvfp4", preset("NVFP4", "Linear"))


def write_compressed_act_order() -> None:
    groups = {"group_0": integer_group("Linear", num_bits=4, group_size=32, actorder="group")}
    write_compressed_case("compressed_act_order", tiny_model(torch.bfloat16), groups, [])


def write_modelopt() -> None:
    if not hasattr(torch.jit, "script"):
        torch.jit.script = lambda function: function  # ModelOpt predates its removal
    import modelopt.torch.quantization as mtq
    from modelopt.torch.export import export_hf_checkpoint
    from modelopt.torch.export.quant_utils import from_quantized_weight
    from modelopt.torch.export.unified_export_hf import requantize_resmooth_fused_llm_layers
    from modelopt.torch.quantization.qtensor import FP8QTensor, NVFP4QTensor

    def dequantise(parts: Tensors, layer: Any, simulated: torch.Tensor | None) -> torch.Tensor:
        weight, scale = parts["weight"], parts["weight_scale"]
        shape = torch.Size([layer.out_features, layer.in_features])
        if simulated is not None:  # it has no reader for the INT4 that it exports
            return simulated
        if weight.dtype == torch.uint8:
            scales = {"scale": scale, "double_scale": parts["weight_scale_2"], "block_sizes": {-1: 16}}
            return NVFP4QTensor(shape, torch.float32, weight).dequantize(**scales)
        if weight.dtype == torch.int8 or scale.dim() == 0:
            return from_quantized_weight(weight, scale, "int8_sq" if scale.dim() else "fp8", torch.float32)
        if scale.dim() == 1:
            return FP8QTensor(shape, torch.float32, weight).dequantize(scale=scale[:, None])
        grid = scale.reshape(shape[0] // 32, -1)
        return FP8QTensor(shape, torch.float32, weight).dequantize(scale=grid, block_sizes={-1: 32, -2: 32})

    def case(name: str, recipe: dict[str, Any], **changes: Any) -> None:
        model = tiny_model(torch.float32, **changes)
        is_int4 = name == "int4_awq"
        mtq.quantize(model, recipe, lambda model: model(TOKENS))
        layers = {key: layer for key, layer in model.named_modules() if key.endswith("_proj")}
        simulated, live = {}, None
        if is_int4:
            requantize_resmooth_fused_llm_layers(model)  # as the export will
            simulated = {key: layer.weight_quantizer(layer.weight).clone() for key, layer in layers.items()}
            live = model(TOKENS).logits[0].log_softmax(-1)
        folder = fresh_folder(f"modelopt_{name}")
        export_hf_checkpoint(model, export_dir=folder)
        stored, dequantised = load_file(folder / "model.safetensors"), {}
        for key, layer in layers.items():
            parts = {full.removeprefix(f"{key}."): part for full, part in stored.items() if full.startswith(f"{key}.")}
            dequantised[f"{key}.weight"] = dequantise(parts, layer, simulated.get(key)) * parts.get(
                "pre_quant_scale", 1
            )
        scores = write_reference(folder, dequantised)
        # ModelOpt scales the input, where the line above scales the columns.
        assert live is None or torch.allclose(scores, live, atol=1e-4)

    def in_blocks_of_32(recipe: dict[str, Any]) -> dict[str, Any]:
        if isinstance(recipe, list):
            return [in_blocks_of_32(item) for item in recipe]
        if not isinstance(recipe, dict):
            return recipe
        return {key: 32 if key in (-1, -2) else in_blocks_of_32(value) for key, value in recipe.items()}

    case("int4_awq", in_blocks_of_32(mtq.INT4_AWQ_CFG))
    case("int8", mtq.INT8_WEIGHT_ONLY_CFG)
    case("int8_sq", mtq.INT8_SMOOTHQUANT_CFG)
    case("fp8", mtq.FP8_DEFAULT_CFG)
    case("fp8_channels", mtq.FP8_PER_CHANNEL_PER_TOKEN_CFG)
    case("fp8_blocks", in_blocks_of_32(mtq.FP8_2D_BLOCKWISE_WEIGHT_ONLY_CFG), num_key_value_heads=2)
    case("nvfp4", mtq.W4A16_NVFP4_CFG)


def write_fp8() -> None:
    from transformers import FineGrainedFP8Config
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize, Fp8Quantize

    config = FineGrainedFP8Config(weight_block_size=(16, 32))
    quantizer = SimpleNamespace(quantization_config=config)

    def pack(_: str, linear: torch.nn.Linear) -> tuple[Tensors, torch.Tensor]:
        packed = Fp8Quantize(quantizer).convert({"layer.weight": [linear.weight.data]})
        parts = {key.removeprefix("layer."): part for key, part in packed.items()}
        return parts, Fp8Dequantize(quantizer)._dequantize_one(
            parts["weight"], parts["weight_scale_inv"], torch.float32
        )

    write_packed("fp8_experts", tiny_model(torch.bfloat16, **EXPERTS), config.to_dict(), pack)


MAKERS = {
    "awq": write_awq,
    "gptq": write_gptq,
    "compressed": write_compressed,
    "compressed-act-order": write_compressed_act_order,
    "modelopt": write_modelopt,
    "fp8": write_fp8,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("makers", nargs="+", choices=MAKERS)
    with torch.no_grad():
        for maker in parser.parse_args().makers:
            MAKERS[maker]()
