"""The tiny Qwen3-Omni, and what transformers makes of it."""

import json
from array import array

from made_media import FIXTURES, stored_floats

OMNI = FIXTURES / "omni/tiny"
SAID = json.loads((FIXTURES / "omni/expected.json").read_text())
EXACTLY = ["--weights", "stored", "--kv", "f32"]
MAX_TOKENS, MAX_FRAMES = 14, 40


def wave_error(case: str, pcm16: bytes) -> float:
    """The largest difference from the reference's waveform."""
    pairs = zip(array("h", pcm16), stored_floats(FIXTURES / "omni/expected.safetensors", f"{case}.wave"), strict=True)
    return max(abs(actual / 32767 - expected) for actual, expected in pairs)
