"""The voice assistant, on the models that its file names. The tests run offline, on what `pull` has fetched."""

import json
import re
import shutil
import subprocess
import wave
from pathlib import Path

import pytest
from driver import PROGRAM, ROOT, reprise

VOICE = ROOT / "examples/voice.json"


@pytest.fixture(scope="module", autouse=True)
def download():
    """Runs before the sandbox goes offline."""
    fetched = subprocess.run([PROGRAM, "pull", VOICE], capture_output=True, text=True)
    if fetched.returncode != 0:
        pytest.skip(f"cannot get the models of {VOICE.name}: {fetched.stderr.strip()}")


def run(*flags):
    file = shutil.copy(VOICE, ".")
    answer = reprise("pipeline", "run", file, "--temperature", 0, "--max-tokens", 80, "--report", "r.json", *flags).out
    return answer, json.loads(Path("r.json").read_text())


def word_error_rate(said, heard):
    wanted, found = (re.findall(r"[a-z0-9']+", text.lower()) for text in (said, heard))
    row = list(range(len(found) + 1))
    for place, word in enumerate(wanted, 1):
        above, row = row, [place]
        for index, other in enumerate(found):
            row.append(min(above[index] + (word != other), above[index + 1] + 1, row[-1] + 1))
    return row[-1] / len(wanted)


def test_a_spoken_question_gets_a_spoken_answer_that_starts_before_its_text_ends():
    question = "Why is the sky blue?"
    speaker = json.loads(VOICE.read_text())["stages"][2]
    speaker |= {
        "inputs": [{"name": "text", "from": "request:text"}],
        "config": speaker["config"] | {"noise_scale": 0, "noise_w": 0},
    }
    Path("say.json").write_text(json.dumps({"schema_version": 1, "stages": [speaker]}))
    reprise("pipeline", "run", "say.json", "--text", question, "--out-audio", "q.wav")

    answer, report = run("--audio", "q.wav", "--out-audio", "a.wav", "--trace", "t.json")
    assert report["route"] == ["listen", "think", "speak"]
    assert word_error_rate(question, report["diagnostics"]["listen"]["text"]) == 0
    with wave.open("a.wav") as sound:
        assert (sound.getsampwidth(), sound.getnchannels(), sound.getframerate()) == (2, 1, 22050)
    heard = reprise("pipeline", "run", "-m", "openai/whisper-base", "--audio", "a.wav").out
    assert "blue" in answer and word_error_rate(answer, heard) < 0.15, (answer, heard)

    events = {event["name"]: event for event in json.loads(Path("t.json").read_text())["traceEvents"]}
    assert events["speak first output"]["ts"] < events["think"]["ts"] + events["think"]["dur"]


def test_text_alone_runs_neither_speech_stage():
    answer, report = run("--text", "What is the capital of France?")
    assert "Paris" in answer and report["route"] == ["think"]


def test_silence_gets_no_answer():
    with wave.open("q.wav", "wb") as sound:
        sound.setparams((1, 2, 16000, 0, "NONE", ""))
        sound.writeframes(bytes(64000))
    answer, _ = run("--audio", "q.wav", "--out-audio", "a.wav")
    with wave.open("a.wav") as sound:
        assert (answer, sound.getnframes()) == ("", 0)


def test_a_voice_needs_no_file():
    reprise("pipeline", "run", "-m", "rhasspy/piper-voices", "--text", "Good morning.", "--out-audio", "a.wav")
    with wave.open("a.wav") as sound:
        assert 0.5 < sound.getnframes() / sound.getframerate() < 3
