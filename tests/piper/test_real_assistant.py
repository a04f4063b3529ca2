"""Talks to examples/assistant.cpp through its pipes."""

import json
import os
import select
import subprocess
import wave
from pathlib import Path

import pytest

PROGRAM = Path(os.environ["REPRISE_BIN"])
PIPELINE = Path(__file__).parents[2] / "examples/voice.json"
SECOND_IN = 2 * 16000
SECOND_OUT = 2 * 22050


def spoken(text, folder):
    """As 16 kHz PCM, with a second of silence on each side."""
    file = folder / "question.wav"
    subprocess.run(["espeak-ng", "-v", "en-us", "-s", "140", "-w", file, text], check=True)
    with wave.open(str(file)) as audio:
        samples, rate = memoryview(audio.readframes(audio.getnframes())).cast("h"), audio.getframerate()
    picked = (samples[i * rate // 16000] for i in range(len(samples) * 16000 // rate))
    return bytes(SECOND_IN) + b"".join(s.to_bytes(2, "little", signed=True) for s in picked) + bytes(SECOND_IN)


def read_until_quiet(pipe, seconds, most=1 << 30):
    count = 0
    while count < most and select.select([pipe], [], [], seconds)[0] and (piece := pipe.read(4096)):
        count += len(piece)
    return count


def test_ends_a_turn_on_silence_and_stops_speaking_when_interrupted(tmp_path):
    pull = subprocess.run([PROGRAM, "pull", PIPELINE], capture_output=True, text=True)
    if pull.returncode != 0:
        pytest.skip(f"cannot get the models: {pull.stderr.strip()}")
    first, second = (spoken(text, tmp_path) for text in ("Tell me about the ocean.", "What is the capital of France?"))
    # Greedy and short, since each answer is played in real time.
    config = json.loads(PIPELINE.read_text())
    config["stages"][1]["config"] |= {"temperature": 0, "max_generate_length": 24}
    file = tmp_path / "voice.json"
    file.write_text(json.dumps(config))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([PROGRAM.with_name("assistant"), file], **pipes) as assistant:
        try:
            assert assistant.stderr.readline() == b"Listening.\n"
            assistant.stdin.write(first)
            # The input stays open, so only silence can have ended the turn.
            assert read_until_quiet(assistant.stdout, 120, most=SECOND_OUT // 4) >= SECOND_OUT // 4

            middle = SECOND_IN * 2
            assistant.stdin.write(second[:middle])
            assert read_until_quiet(assistant.stdout, 1) < SECOND_OUT

            speech, log = assistant.communicate(second[middle:], timeout=120)
        finally:
            assistant.kill()
    heard_first, heard_second = log.decode().split("You:")[1:]
    assert "ocean" in heard_first and "[interrupted]" in heard_first
    assert "Paris" in heard_second and "[interrupted]" not in heard_second
    assert len(speech) > SECOND_OUT
