"""The sound and pictures that pipelines take and give."""

from __future__ import annotations

import os
import wave
from array import array
from dataclasses import dataclass

from ._errors import UnsupportedError
from ._options import PathLike


@dataclass(frozen=True)
class Audio:
    samples: array[float]  # from -1 to 1, with the channels interleaved. As an input, any sequence of numbers
    rate: int
    channels: int = 1

    @staticmethod
    def read(path: PathLike) -> Audio:
        """Reads a 16-bit WAV."""
        try:
            with wave.open(os.fspath(path)) as file:
                if file.getsampwidth() != 2:
                    raise wave.Error(f"it has {8 * file.getsampwidth()} bits")
                pcm = array("h", file.readframes(file.getnframes()))
                return Audio(array("f", (sample / 32768 for sample in pcm)), file.getframerate(), file.getnchannels())
        except (wave.Error, EOFError) as error:
            raise UnsupportedError(f"{path} is no 16-bit WAV ({error}). Decode it, and give its samples.") from None

    def write(self, path: PathLike) -> None:
        """Writes a 16-bit WAV."""
        pcm = array("h", (max(-32768, min(32767, round(sample * 32768))) for sample in self.samples))
        with wave.open(os.fspath(path), "wb") as file:
            file.setparams((self.channels, 2, self.rate, 0, "NONE", ""))
            file.writeframes(pcm.tobytes())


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
