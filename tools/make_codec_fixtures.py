"""Writes tests/fixtures/codec/blocks.gguf with the `gguf` package, the reference for our codecs and GGUF reader.

For each type, tensor "<type>" holds random blocks and "<type>.values" their decoding. "weights" holds floats, and
"weights.<type>" the package's quantisation of them. The metadata has one key of every value type.
"""

from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from numpy.typing import NDArray

OUTPUT = Path(__file__).resolve().parent.parent / "tests/fixtures/codec/blocks.gguf"
TYPES = "F16 BF16 Q8_0 Q4_0 Q4_1 Q5_0 Q5_1 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS MXFP4"
ROWS, COLUMNS = 2, 512


def random_blocks(random: np.random.Generator, kind: Type) -> NDArray[np.uint8]:
    """Random bytes reach every bit of a layout. Blocks that decode to infinity or NaN are drawn again."""
    block_size, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    blocks: list[NDArray[np.uint8]] = []
    while len(blocks) < ROWS * COLUMNS // block_size:
        block = random.integers(0, 256, block_bytes, dtype=np.uint8)
        if kind == Type.MXFP4 and len(blocks) < 3:
            block[0] = len(blocks)  # The subnormal scales, and the first normal one.
        with np.errstate(all="ignore"):
            if np.isfinite(gguf.dequantize(block, kind)).all():
                blocks.append(block)
    return np.concatenate(blocks).reshape(ROWS, -1)


def add_metadata(writer: gguf.GGUFWriter) -> None:
    writer.add_custom_alignment(64)
    writer.add_uint8("u8", 200)
    writer.add_int8("i8", -100)
    writer.add_uint16("u16", 60_000)
    writer.add_int16("i16", -30_000)
    writer.add_uint32("u32", 4_000_000_000)
    writer.add_int32("i32", -2_000_000_000)
    writer.add_uint64("u64", 2**40)
    writer.add_int64("i64", -(2**40))
    writer.add_float32("f32", 0.25)
    writer.add_float64("f64", 0.1)
    writer.add_bool("bool", True)
    writer.add_string("string", "naïve")
    writer.add_array("integers", [3, -1, 2])
    writer.add_array("floats", [0.5, -2.0])
    writer.add_array("bools", [True, False])
    writer.add_array("strings", ["a", "", "bc"])
    writer.add_array("nested", [[1, 2], [3]])


def main() -> None:
    random = np.random.default_rng(1)
    OUTPUT.parent.mkdir(parents=True, exist_ok=True)
    writer = gguf.GGUFWriter(OUTPUT, "codec")
    add_metadata(writer)
    for name in TYPES.split():
        stored = random_blocks(random, Type[name])
        writer.add_tensor(name, stored, raw_dtype=Type[name])
        writer.add_tensor(f"{name}.values", gguf.dequantize(stored, Type[name]))

    # Heavy tails, as trained weights have.
    weights = (0.05 * random.standard_t(5, (8, COLUMNS))).astype(np.float32)
    writer.add_tensor("weights", weights)
    for kind in (Type.F16, Type.BF16, Type.Q8_0, Type.Q4_0):
        writer.add_tensor(f"weights.{kind.name}", gguf.quantize(weights, kind), raw_dtype=kind)

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main()
