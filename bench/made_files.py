"""Makes the inputs of benchmarks: edited tiny models, adapters, images and recordings."""

import base64
import json
import random
import struct
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from programs import ROOT

FIXTURES = ROOT / "tests/fixtures"
LLAMA, SMOLVLM, WHISPER = FIXTURES / "models/llama", FIXTURES / "vision/smolvlm", FIXTURES / "speech/whisper"
RECURRENT = FIXTURES / "models/mamba2"
HYBRID = FIXTURES / "vision/qwen3_5"  # attention, recurrent layers and images


def written(path: Path, content: object, size: int = 0) -> Path:
    """Anything but bytes and text goes as JSON. A hole fills the file up to `size`."""
    if not isinstance(content, bytes):
        content = (content if isinstance(content, str) else json.dumps(content)).encode()
    with path.open("wb") as file:
        file.write(content)
        file.truncate(max(size, len(content)))
    return path


def replaced(original: Path, folder: Path, name: str, content: object, size: int = 0) -> Path:
    """A copy of a model or an adapter in which one file is new."""
    copy = folder / original.name
    copy.mkdir()
    for file in original.iterdir():
        if file.name != name:
            (copy / file.name).symlink_to(file)
    written(copy / name, content, size)
    return copy


def read_json(path: Path) -> Any:
    return json.loads(path.read_text())


def edited(original: Path, folder: Path, name: str, **keys: object) -> Path:
    return replaced(original, folder, name, read_json(original / name) | keys)


def write_adapter(folder: Path, layers: Mapping[str, Sequence[int]], rank: int, seed: int) -> Path:
    """A seeded adapter in fp32, as PEFT saves it. `layers` gives each name's outputs and inputs."""
    header, end = {}, 0
    for layer, (outputs, inputs) in layers.items():
        for factor, shape in {"A": (rank, inputs), "B": (outputs, rank)}.items():
            start, end = end, end + 4 * shape[0] * shape[1]
            name = f"base_model.model.{layer}.lora_{factor}.weight"
            header[name] = {"dtype": "F32", "shape": shape, "data_offsets": [start, end]}
    # The high byte keeps its sign, and puts each value between 1/128 and 1/32.
    data = bytearray(random.Random(seed).randbytes(end))
    data[3::4] = data[3::4].translate(bytes(byte & 0x80 | 0x3C for byte in range(256)))
    text = json.dumps(header).encode()
    folder.mkdir(exist_ok=True)
    written(folder / "adapter_config.json", {"peft_type": "LORA", "r": rank, "lora_alpha": rank})
    written(folder / "adapter_model.safetensors", len(text).to_bytes(8, "little") + text + data)
    return folder


def png(width: int, height: int, rows: bytes = b"", depth: int = 8) -> bytes:
    """A grey image. Each of the rows starts with its filter's byte."""

    def chunk(content: bytes) -> bytes:
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    header = chunk(b"IHDR" + struct.pack(">IIBBBBB", width, height, depth, 0, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT" + zlib.compress(rows)) + chunk(b"IEND")


def image_part(content: bytes) -> dict[str, object]:
    return {"type": "image_url", "image_url": {"url": "data:image/png;base64," + base64.b64encode(content).decode()}}


def wav_header(rate: int, samples: int) -> bytes:
    """For one channel of one byte a sample."""
    form = struct.pack("<IHHIIHH", 16, 1, 1, rate, rate, 1, 8)
    return b"RIFF" + struct.pack("<I", 36 + samples) + b"WAVEfmt " + form + b"data" + struct.pack("<I", samples)
