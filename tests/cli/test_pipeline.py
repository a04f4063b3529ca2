import json
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from driver import ENDLESS, FIXTURES, LLAMA, PATIENCE, ROOT, TINY, finish, reprise, start

GREEDY = ["--temperature", 0, "--max-tokens", 12, "--ignore-eos"]
CLIP = FIXTURES / "speech/question.opus"


def write_pipeline(**think):
    """A listener and a thinker, of which only the thinker's files are there."""
    shutil.copytree(LLAMA, "in/llama", dirs_exist_ok=True)
    stages = [
        {
            "id": "listen",
            "runner": "whisper",
            "artifact": "whisper",
            "inputs": [{"name": "audio", "from": "request:audio", "on_missing": "prune"}],
            "emits": [{"id": "text", "kind": "text"}],
        },
        {
            "id": "think",
            "runner": "llm",
            "artifact": "llama",
            "config": {"system": "Be brief."},
            "inputs": [
                {"name": "messages", "from": "request:messages", "on_missing": "skip"},
                {"name": "text", "from": "listen:text", "on_missing": "skip"},
                {"name": "params", "from": "request:params", "on_missing": "skip"},
            ],
            "emits": [{"id": "text", "kind": "text", "transport": "chunk_stream"}],
            **think,
        },
    ]
    file = Path("in/multistage_config.json")
    file.write_text(json.dumps({"schema_version": 1, "label": 'a "b"', "stages": stages, "terminals": ["think:text"]}))
    return file


def test_check_prints_the_graph_and_needs_no_model():
    file = write_pipeline(artifact="hf:nobody/nothing")
    graph = reprise("pipeline", "check", file).out
    assert "text <- listen:text (if missing: skip)" in graph and "chunk_stream) -> terminal" in graph
    dot = reprise("pipeline", "check", "in", "--dot").out
    assert dot.startswith("digraph") and r'label="a \"b\""' in dot
    assert '"listen" -> "think"' in dot and '"request:audio" -> "listen"' in dot and '"think" -> "think:text"' in dot


def test_check_names_the_stage_the_key_and_the_value():
    error = reprise("pipeline", "check", write_pipeline(max_bach=3), code=1).err
    assert all(word in error for word in ("multistage_config.json", '"think"', "max_bach", "3"))


def test_text_gets_the_answer_of_run_and_loads_only_its_route():
    answer = reprise(
        "pipeline", "run", write_pipeline(), "--text", "Hi", *GREEDY, "--report", "r.json", "--trace", "t.json"
    )
    assert answer.out.rstrip("\n") == reprise("run", "Hi", "--system", "Be brief.", *TINY, *GREEDY).out.rstrip("\n")
    report = json.loads(Path("r.json").read_text())
    assert report["route"] == ["think"] and report["diagnostics"]["think"]["usage"]["completion_tokens"] == 12
    events = json.loads(Path("t.json").read_text())["traceEvents"]
    assert {"prepare", "step", "finish", "think"} <= {event["name"] for event in events if event["ph"] == "X"}


def test_audio_passes_through_both_stages():
    file = write_pipeline()
    assert "whisper is not there" in reprise("pipeline", "run", file, "--audio", CLIP, code=1).err
    shutil.copytree(FIXTURES / "speech/whisper", "in/whisper")
    reprise("pipeline", "run", file, "--audio", "-", "--report", "r.json", *GREEDY, stdin=CLIP.read_bytes())
    assert json.loads(Path("r.json").read_text())["route"] == ["listen", "think"]
    folders = reprise("pull", file).out.splitlines()
    assert folders == [str(Path("in", name).resolve()) for name in ("whisper", "llama")]


def test_a_known_model_needs_no_file():
    answer = reprise("pipeline", "run", *TINY, "--text", "-", *GREEDY, stdin="Hi").out
    assert answer.rstrip("\n") == reprise("run", "Hi", *TINY, *GREEDY).out.rstrip("\n")
    vision = ["-m", FIXTURES / "vision/qwen3_vl", "--image", FIXTURES / "media/exif1.jpg", *GREEDY]
    assert reprise("pipeline", "run", "--text", "Hi", *vision).out.rstrip("\n") == reprise(
        "run", "Hi", *vision
    ).out.rstrip("\n")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ([], "--text, --audio or --image"),
        (["--text", "Hi", *TINY], "not both"),
        (["--text", "Hi", "--out-audio", "a.wav"], "no terminal port gives audio"),
        (["--text", "Hi", "--out-audio", "a.MP3"], "WAV only"),
        (["--text", "Hi", "--out-video", "frames"], "no terminal port gives frames"),
        (["--image", FIXTURES / "media/exif1.jpg"], "no stage reads request:image"),
        (["--text", "Hi", "--params", "[]"], "must be a JSON object"),
        (["--text", "Hi", "--report", "in/multistage_config.json"], "would be lost"),
        (["--text", "Hi", "--report", "a.json", "--trace", "./a.json"], "another output"),
    ],
)
def test_wrong_usage_is_refused(flags, words):
    assert words in reprise("pipeline", "run", write_pipeline(), *flags, code=2).err


@pytest.mark.parametrize(
    ("flags", "code", "words"),
    [
        (["--out-video", "clip"], 2, "give it something"),
        (["--text", "Hi", "--out-video", "clip.webm"], 2, "MP4 only"),
        (["--text", "Hi", "--out-video", "clip.mp4"], 1, "needs the ffmpeg program"),
        (["--text", "Hi", "--out-audio", "missing/a.wav"], 1, "cannot write missing/a.wav"),
        (["--image", "missing.png"], 1, "missing.png"),
    ],
)
def test_flags_and_files_are_checked_before_a_model_is_downloaded(flags, code, words, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert words in reprise("pipeline", "run", "-m", "nobody/nothing", *flags, code=code).err


def test_a_missing_file_is_reported_before_standard_input_ends():
    process = start("pipeline", "run", "absent.json", "--text", "-", stdin=subprocess.PIPE)
    assert process.wait(PATIENCE) == 1 and b"absent.json" in process.stderr.read()


def test_a_failure_names_its_stage_and_is_in_the_report():
    error = reprise(
        "pipeline", "run", write_pipeline(max_seq=32), "--text", "a b " * 99, "--report", "r.json", code=1
    ).err
    report = json.loads(Path("r.json").read_text())
    assert 'stage "think"' in error and report["finish_reason"] == "failed" and report["error"] in error


@pytest.mark.parametrize("example", ["own_stage.cpp", "assistant.cpp"])
def test_an_example_needs_only_the_public_headers(example):
    """The build also puts src/ on their path."""
    subprocess.run(["c++", "-std=c++20", "-M", "-I", ROOT / "include", ROOT / "examples" / example], check=True)


def test_ctrl_c_cancels_and_still_reports():
    process = start("pipeline", "run", write_pipeline(), "--text", "Hi", *ENDLESS, "--report", "r.json")
    assert process.stdout.read(1)
    process.send_signal(signal.SIGINT)
    finish(process, 130)
    assert json.loads(Path("r.json").read_text())["finish_reason"] == "cancelled"
