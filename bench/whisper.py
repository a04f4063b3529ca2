"""Times Whisper in Reprise, whisper.cpp and CTranslate2 turn about, and prints the ratios as a Markdown table.

Exits with 1 where Reprise is under 1.2 times as fast as the faster peer, or where the three do not hear the same.
whisper.cpp needs a native build with GGML_LLAMAFILE on, without which its encoder takes up to 1.7 times as long.
"""

import argparse
import difflib
import functools
import re
import statistics
import sys
import time
import wave
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import ctranslate2
import numpy as np
from programs import (
    common_parser,
    made_once,
    marked,
    print_header,
    print_row,
    ratios,
    run,
    spread,
)
from transformers import WhisperProcessor

TARGET = 1.2
# A runtime that says less has less to do, so the texts must share this much.
LEAST_AGREEMENT = 0.9
SPEECH = {
    "question": "Can you tell me how far it is from the earth to the moon?",
    "story": "The old keeper climbed the stairs every evening before the sun went down. He cleaned the glass, filled "
    "the lamp with oil, and wrote the weather in a small black book. On clear nights he could see the fishing boats "
    "coming home from the north. When the storms arrived in winter, he stayed awake until the morning, because he knew "
    "that somebody out on the water was looking for his light.",
}
ENGLISH = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]


@dataclass(frozen=True)
class Precision:
    ours: str
    whisper_cpp: str | None  # for its quantiser; it is given 16-bit floats, which hold all that the model has
    ctranslate2: str


PRECISIONS = {"8-bit": Precision("q8", "q8_0", "int8"), "float": Precision("stored", None, "float32")}


@dataclass(frozen=True)
class Sample:
    seconds: float  # for one transcription, with the model loaded
    text: str


@functools.cache
def processor_of(model: str) -> WhisperProcessor:
    return WhisperProcessor.from_pretrained(model)


@dataclass(frozen=True)
class Contest:
    """In each turn, a runtime loads the model afresh and transcribes the clip a few times."""

    arguments: argparse.Namespace
    precision: Precision
    clip: Path

    def ours(self) -> Sample:
        given = self.arguments
        done = run(given.reprise, given.model, self.precision.ours, given.threads, given.repeats, self.clip)
        seconds, text = done.output.split("\n", 1)
        return Sample(float(seconds), text)

    def whisper_cpp(self, attention: str) -> Sample:
        given = self.arguments
        model = given.ggml_model
        if kind := self.precision.whisper_cpp:
            quantize = functools.partial(run, given.peer / "whisper-quantize", model)
            model = made_once(given.work / f"{model.stem}-{kind}.bin", lambda partial: quantize(partial, kind))
        greedy = ["--beam-size", 1, "--best-of", 1, "--no-fallback", "--no-timestamps", "--language", "en", attention]
        done = run(given.peer / "whisper-cli", "-m", model, "-t", given.threads, *greedy, *[self.clip] * given.repeats)
        parts = re.findall(r"(?:mel|sample|encode|decode|batchd|prompt) time = +([\d.]+) ms", done.log)
        return Sample(sum(map(float, parts)) / 1000 / given.repeats, done.output.strip().splitlines()[-1])

    def ctranslate2(self) -> Sample:
        """It leaves the features to its caller, so they are made before the clock starts."""
        given = self.arguments
        processor = processor_of(given.model)
        with wave.open(str(self.clip)) as file:
            samples = np.frombuffer(file.readframes(file.getnframes()), np.int16) / np.float32(32768)
        features = np.ascontiguousarray(processor(samples, sampling_rate=16000, return_tensors="np").input_features)
        model = ctranslate2.models.Whisper(
            str(given.ct2_model), compute_type=self.precision.ctranslate2, intra_threads=given.threads
        )
        start = time.perf_counter()
        for _ in range(given.repeats):
            results = model.generate(ctranslate2.StorageView.from_array(features), [ENGLISH], beam_size=1)
        seconds = (time.perf_counter() - start) / given.repeats
        return Sample(seconds, processor.decode(results[0].sequences_ids[0], clean_up_tokenization_spaces=False))


def speak(text: str, clip: Path) -> float:
    """Writes a recording at 16 kHz, and returns its seconds."""
    raw = clip.with_suffix(".raw.wav")
    run("espeak-ng", "-v", "en-us", "-s", 160, "-w", raw, text)
    run("ffmpeg", "-y", "-i", raw, "-ar", 16000, clip)
    with wave.open(str(clip)) as file:
        return file.getnframes() / file.getframerate()


def agreement(*texts: str) -> float:
    first, *others = (re.findall(r"[a-z']+", text.lower()) for text in texts)
    return min(difflib.SequenceMatcher(None, first, other, autojunk=False).ratio() for other in others)


def compare(contest: Contest, *labels: str) -> bool:
    """Prints one row, and returns whether it meets the target."""
    attention = min(["--flash-attn", "--no-flash-attn"], key=lambda flag: contest.whisper_cpp(flag).seconds)
    runners: list[Callable[[], Sample]] = [contest.ours, contest.ctranslate2, lambda: contest.whisper_cpp(attention)]
    contest.ours()  # fills our weight cache
    rounds = [[runner() for runner in runners] for _ in range(contest.arguments.rounds)]
    ours, ct2, cpp = ([sample.seconds for sample in samples] for samples in zip(*rounds, strict=True))
    lead = ratios(min(cpp, ct2, key=statistics.median), ours)
    same = agreement(*(sample.text for sample in rounds[0]))
    fast, alike = statistics.median(lead) >= TARGET, same >= LEAST_AGREEMENT
    times = [f"{1000 * statistics.median(seconds):,.0f}" for seconds in (ours, cpp, ct2)]
    print_row(*labels, *times, marked(spread(lead, ".2f"), fast), marked(f"{same:.0%}", alike))
    return fast and alike


def main() -> int:
    parser = common_parser(__doc__, "transcribe_bench", "whisper.cpp")
    parser.add_argument("--ggml-model", type=Path, required=True, help="the model for whisper.cpp, at 16 bits")
    parser.add_argument("--ct2-model", type=Path, required=True, help="the model for CTranslate2, not quantised")
    parser.add_argument("--model", default="openai/whisper-base", help="the one that those were converted from")
    parser.add_argument("--precisions", nargs="+", default=list(PRECISIONS), choices=PRECISIONS, help="of the weights")
    parser.add_argument("--clips", nargs="+", default=list(SPEECH), choices=SPEECH, help="what is said")
    parser.add_argument("--rounds", type=int, default=5, help="turns that each runtime gets")
    parser.add_argument("--repeats", type=int, default=2, help="transcriptions in a turn")
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)

    print(f"{arguments.model}, {arguments.threads} threads, CTranslate2 {ctranslate2.__version__}; times in ms\n")
    print_header("Weights", "Speech", "Reprise", "whisper.cpp", "CTranslate2", "Ratio (range)", "Same words")
    met = []
    for name in arguments.clips:
        clip = arguments.work / f"{name}.wav"
        seconds = speak(SPEECH[name], clip)
        for precision in arguments.precisions:
            met.append(compare(Contest(arguments, PRECISIONS[precision], clip), precision, f"{seconds:.0f} s"))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
