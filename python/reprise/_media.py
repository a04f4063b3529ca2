"""The sound and pictures that pipelines take and give."""

from __future__ import annotations

from array import array
from dataclasses import dataclass
from pathlib import Path

from . import _native
from ._errors import InvalidInputError
from ._options import PathLike


@dataclass(frozen=True)
class Audio:
    samples: array[float]  # from -1 to 1, with the channels interleaved. As an input, any sequence of numbers
    rate: int
    channels: int = 1

    @staticmethod
    def read(path: PathLike) -> Audio:
        """Reads any file that the `reprise` command does, mixed down to one channel."""
        floats, rate = _native.read_audio(path)
        return Audio(array("f", floats), rate)

    def write(self, path: PathLike) -> None:
        """Writes a 16-bit WAV."""
        if self.rate < 1 or self.channels < 1:
            raise InvalidInputError(f"rate is {self.rate} and channels is {self.channels}, but both must be positive.")
        Path(path).write_bytes(_native.wav(array("f", self.samples).tobytes(), self.rate, self.channels))


@dataclass(frozen=True)
class Frames:
    rgb: bytes  # [frames, height, width, 3]
    width: int
    height: int
    rate: int = 0


def mono(audio: Audio) -> array[float]:
    samples, count = array("f", audio.samples), audio.channels
    if count == 1:
        return samples
    return array("f", (sum(samples[start : start + count]) / count for start in range(0, len(samples), count)))
