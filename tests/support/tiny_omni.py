"""The tiny Qwen3-Omni, and what transformers makes of it."""

import json
import struct

from made_media import FIXTURES

OMNI = FIXTURES / "omni/tiny"
SAID = json.loads((FIXTURES / "omni/expected.json").read_text())
EXACTLY = ["--weights", "stored", "--kv", "f32"]
MAX_TOKENS, MAX_FRAMES = 14, 40


def wave_error(case: str, pcm16: bytes) -> float:
    """The largest difference from the reference's waveform."""
    file = (FIXTURES / "omni/expected.safetensors").read_bytes()
    start = 8 + int.from_bytes(file[:8], "little")
    first, end = json.loads(file[8:start])[f"{case}.wave"]["data_offsets"]
    pairs = zip(
        struct.iter_unpack("<h", pcm16), struct.iter_unpack("<f", file[start + first : start + end]), strict=True
    )
    return float(max(abs(actual / 32767 - expected) for (actual,), (expected,) in pairs))
