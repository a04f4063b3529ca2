"""How each runtime is asked for one sample of one test of speed.py."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

from programs import Run, made_once, run

PREFILL, DECODE, STREAMS, STREAM_PROMPT, DEPTH = 512, 32, 8, 16, 4096
QUESTION = "Why is the sky blue?"


@dataclass(frozen=True)
class Sample:
    rate: float  # tokens a second; for the start test, starts a second
    peak_bytes: int
    share: float | None = None  # of the machine's ceiling


@dataclass(frozen=True)
class Trial:
    shape: str
    model: Path
    test: str
    threads: int


def sample_reprise(program: Path, trial: Trial, ceilings: bool) -> Sample:
    shared = ["-m", trial.model, "--device", "cpu", "--threads", trial.threads, "--kv", "f16"]
    if trial.test == "start":
        done = run(program, "run", *shared, "--raw", "--max-tokens", 1, "--context", 512, QUESTION)
        return Sample(1 / done.seconds, done.peak_bytes)
    sizes = ["--prefill", PREFILL, "--decode", DECODE, "--streams", STREAMS, "--depth", DEPTH]
    once = ["--tests", trial.test, "--repeat", 1, "--json", *([] if ceilings else ["--no-ceilings"])]
    report = json.loads(run(program, "bench", *shared, *sizes, *once).output)
    result = report["tests"][trial.test]
    return Sample(result["tokens_per_second"], report["peak_memory_bytes"], result["share_of_ceiling"])


@dataclass(frozen=True)
class Peer:
    """llama.cpp, or its fork ik_llama.cpp, in one setting."""

    folder: Path
    is_fork: bool
    flash_attention: bool

    def sample(self, trial: Trial) -> Sample:
        if trial.test == "start":
            done = self._complete(trial, "-n", 1, "-c", 512, "-p", QUESTION)
            return Sample(1 / done.seconds, done.peak_bytes)
        if trial.test == "streams":
            return self._streams(trial)
        if trial.test == "depth":
            return self._depth(trial)
        sizes = ["-p", PREFILL, "-n", 0] if trial.test == "prefill" else ["-p", 0, "-n", DECODE]
        done = self._run("llama-bench", trial, *sizes, "-r", 1, "-o", "json")
        return Sample(json.loads(done.output[done.output.index("[") :])[0]["avg_ts"], done.peak_bytes)

    def _run(self, program: str, trial: Trial, *arguments: object) -> Run:
        repack = [] if not self.is_fork else ["-rtr", 1] if program == "llama-bench" else ["-rtr"]
        attention = int(self.flash_attention) if self.is_fork else "on" if self.flash_attention else "off"
        return run(self.folder / program, "-m", trial.model, "-t", trial.threads, "-fa", attention, *repack, *arguments)

    def _complete(self, trial: Trial, *arguments: object) -> Run:
        program, *mode = ["llama-cli"] if self.is_fork else ["llama-completion", "-no-cnv"]
        return self._run(program, trial, *mode, "--no-warmup", *arguments)

    def _streams(self, trial: Trial) -> Sample:
        sizes = ["-npp", STREAM_PROMPT, "-ntg", DECODE, "-npl", STREAMS, "-c", STREAMS * (STREAM_PROMPT + DECODE)]
        done = self._run("llama-batched-bench", trial, *sizes)
        table = [re.split(r"\s*\|\s*", line) for line in (done.log + done.output).splitlines() if line.startswith("|")]
        return Sample(float(table[-1][table[0].index("S_TG t/s")]), done.peak_bytes)

    def _depth(self, trial: Trial) -> Sample:
        """The prompt takes a minute, so its state is saved once for a shape. The peer's time leaves out its sampler."""
        name = f"{trial.shape}-{'fork' if self.is_fork else 'peer'}-{self.flash_attention:d}.state"
        state = trial.model.with_name(name)
        prompt = ["-p", "1" * DEPTH, "-c", DEPTH + 2 * DECODE, "--temp", 0, "--ignore-eos"]  # a digit is a token
        made_once(state, lambda partial: self._complete(trial, *prompt, "-n", 2, "--prompt-cache", partial))
        done = self._complete(trial, *prompt, "-n", DECODE, "--prompt-cache", state, "--prompt-cache-ro")
        rates = re.findall(r"  eval time = .* ([\d.]+) tokens per second", done.log + done.output)
        return Sample(float(rates[-1]), done.peak_bytes)
