"""The images and the sounds on which the reference outputs of the tiny vision and speech models were computed."""

import json
import math
import struct
import zlib
from array import array
from pathlib import Path

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures"
SMOLVLM, WHISPER = FIXTURES / "vision/smolvlm", FIXTURES / "speech/whisper"
SEEN = json.loads((FIXTURES / "vision/smolvlm.json").read_text())
HEARD = json.loads((FIXTURES / "speech/tiny.json").read_text())
RATE = 16000


def stored_floats(safetensors: Path, name: str) -> list[float]:
    file = safetensors.read_bytes()
    start = 8 + int.from_bytes(file[:8], "little")
    first, end = json.loads(file[8:start])[name]["data_offsets"]
    return list(array("f", file[start + first : start + end]))


def picture(width: int, height: int) -> bytes:
    """A PNG of what tools/make_vision_fixtures.py draws."""

    def row(y: int) -> list[int]:
        pixels = ((x, colour) for x in range(width) for colour in range(3))
        return [(x * (3 + c) + y * (7 - 2 * c) + x * y % 23 + 90 * c + width) % 256 for x, c in pixels]

    def chunk(content: bytes) -> bytes:
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    header = chunk(b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
    rows = chunk(b"IDAT" + zlib.compress(b"".join(bytes([0, *row(y)]) for y in range(height))))
    return b"\x89PNG\r\n\x1a\n" + header + rows + chunk(b"IEND")


def warble(seconds: float, repeats: int = 1) -> bytes:
    """A WAV of the floats that tools/make_speech_fixtures.py plays."""

    def sample(t: float) -> float:
        low = math.sin(2 * math.pi * (700 * t + 90 * math.sin(4.3 * t)))
        high = math.sin(2 * math.pi * (4000 * t + 1900 * math.sin(1.7 * t)))
        return (0.3 + 0.2 * math.sin(0.4 * t - 1)) * (low * math.cos(7 * t) + 0.5 * high)

    data = b"".join(struct.pack("<f", sample(i / RATE)) for i in range(round(seconds * RATE))) * repeats
    form = struct.pack("<IHHIIHH", 16, 3, 1, RATE, 4 * RATE, 4, 32)
    return (
        b"RIFF" + struct.pack("<I", 36 + len(data)) + b"WAVEfmt " + form + b"data" + struct.pack("<I", len(data)) + data
    )
