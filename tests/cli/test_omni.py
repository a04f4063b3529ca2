"""Qwen3-Omni from the command line, as a language model and as a pipeline."""

import json
import shutil
import wave
from pathlib import Path

import pytest
from driver import reprise
from made_media import picture, warble
from tiny_omni import EXACTLY, MAX_FRAMES, MAX_TOKENS, OMNI, SAID, wave_error

GREEDY = ["--temperature", 0, "--max-tokens", MAX_TOKENS]
QUESTION = ["--audio", "clip.wav", "--text", "What is that?"]


@pytest.fixture(autouse=True)
def media(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("clip.wav").write_bytes(warble(2.537))
    Path("picture.png").write_bytes(picture(83, 61))


def speak(*flags, model=OMNI, code=0):
    params = json.dumps({"speaker": "Chelsie", "talker_temperature": 0, "talker_max_frames": MAX_FRAMES})
    return reprise(
        "pipeline", "run", "-m", model, *QUESTION, *GREEDY, "--params", params, "--report", "r.json", *flags, code=code
    )


def report():
    return json.loads(Path("r.json").read_text())


def samples():
    with wave.open("out.wav") as file:
        assert (file.getframerate(), file.getnchannels()) == (24000, 1)
        return file.readframes(file.getnframes())


@pytest.mark.parametrize(
    ("case", "arguments"),
    [("audio", ["--audio", "clip.wav", "What is that?"]), ("image", ["--image", "picture.png", "What is in the sky?"])],
)
def test_run_hears_and_sees(case, arguments):
    answer = reprise("run", "-m", OMNI, *EXACTLY, *GREEDY, "--json", *arguments).json
    assert answer["output_token_ids"] == SAID[case]["answer"]


def test_the_pipeline_speaks_as_the_reference_does():
    assert speak(*EXACTLY, "--out-audio", "out.wav").out.strip() == SAID["audio"]["text"]
    assert wave_error("audio", samples()) < 1e-3
    assert report()["route"] == ["thinker", "talker", "code2wav"]


@pytest.mark.parametrize("weights", ["q8", "q4"])
def test_the_pipeline_speaks_with_narrow_weights(weights):
    speak("--weights", weights, "--out-audio", "out.wav")
    assert len(samples()) // 2 > 200 * report()["diagnostics"]["talker"]["frames"] > 0


def test_text_alone_needs_neither_the_talkers_nor_the_vocoders_weights():
    copy = Path(shutil.copytree(OMNI, "copy"))
    index = json.loads((copy / "model.safetensors.index.json").read_text())
    index["weight_map"] = {name: file for name, file in index["weight_map"].items() if name.startswith("thinker.")}
    (copy / "model.safetensors.index.json").write_text(json.dumps(index))
    assert speak(*EXACTLY, model=copy).out.strip() == SAID["audio"]["text"]
    assert report()["route"] == ["thinker"]
    assert "talker." in speak("--out-audio", "out.wav", model=copy, code=1).err


def test_a_model_without_a_talker_is_a_language_model():
    copy = Path(shutil.copytree(OMNI, "copy"))
    config = json.loads((copy / "config.json").read_text())
    (copy / "config.json").write_text(json.dumps(config | {"enable_audio_output": False}))
    thinks = '{"chat_template_kwargs": {"enable_thinking": true}}'
    said = reprise("pipeline", "run", "-m", copy, *QUESTION, *EXACTLY, *GREEDY, "--params", thinks)
    assert said.out.strip() == SAID["audio"]["text"]
    assert "pipeline" not in reprise("info", "-m", copy, "--json").json


def test_info_states_the_memory_and_too_little_is_refused():
    facts = reprise("info", "-m", OMNI, "--json").json
    assert facts["family"] == facts["audio_encoder"]["family"] == "Qwen3-Omni"
    memory = facts["pipeline"]["memory_bytes"]
    assert list(memory["stages"]) == ["thinker", "talker", "code2wav"]
    limit = memory["most"] - memory["stages"]["talker"] // 2
    assert "the pipeline needs" in speak("--out-audio", "out.wav", "--memory", limit, code=1).err
    assert "the pipeline needs" in reprise("serve", "-m", OMNI, "--port", 0, "--memory", limit, code=1).err
    speak("--out-audio", "out.wav", "--memory", memory["most"] + (8 << 20))
