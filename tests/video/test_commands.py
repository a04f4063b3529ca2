"""The command on the tiny MiniMax-H3, held against the frames and the waveform of diffusers."""

import array
import json
import os
import shutil
import signal
import subprocess
import sys
import wave
from pathlib import Path

import pytest
from made_media import stored_floats

sys.path.insert(0, str(Path(__file__).parents[1] / "cli"))
from driver import FIXTURES, Terminal, reprise  # noqa: E402

MODEL = FIXTURES / "video/minimax_h3"
FACTS = json.loads(MODEL.with_suffix(".json").read_text())
FRAMES, HEIGHT, WIDTH, _ = FACTS["frames"]
LOADING = ["-m", MODEL, "--context", 64]
DEVICE = ["--device", os.environ.get("REPRISE_TEST_DEVICE", "cpu")]
RUN = ["pipeline", "run", *LOADING, "--text", FACTS["prompt"]]
CLIP = ["--params", json.dumps(FACTS["params"])]


@pytest.fixture(autouse=True)
def sandbox(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.chdir(tmp_path)


def expected(name):
    return stored_floats(MODEL.with_suffix(".safetensors"), name)


def pixel_errors(rgb):
    return [abs(a / 255 - b) for a, b in zip(rgb[:: FACTS["pixel_stride"]], expected("pixels"), strict=True)]


def errors_in(folder):
    header = f"P6\n{WIDTH} {HEIGHT}\n255\n".encode()
    rgb = b"".join(file.read_bytes().removeprefix(header) for file in sorted(Path(folder).glob("*.ppm")))
    with wave.open(f"{folder}/audio.wav") as sound:
        assert (sound.getnchannels(), sound.getframerate()) == (2, 800)
        samples = array.array("h", sound.readframes(sound.getnframes()))
    return pixel_errors(rgb), [abs(a / 32768 - b) for a, b in zip(samples, expected("waveform"), strict=True)]


def mean(values):
    return sum(values) / len(values)


def test_at_the_stored_precision_a_folder_gets_the_references_frames_and_sound_without_ffmpeg():
    Path("clip").mkdir()
    Path(f"clip/frame-{FRAMES + 1:06}.ppm").write_text("the end of an earlier clip")
    reprise(*RUN, *CLIP, *DEVICE, "--weights", "stored", "--out-video", "clip", env={**os.environ, "PATH": ""})
    pixels, sound = errors_in("clip")
    assert max(pixels) <= 0.5 / 255 + 1e-3
    assert max(sound) <= 1e-3


def test_each_lower_precision_strays_further_but_gives_the_same_clip():
    def errors(name, *flags):
        reprise(*RUN, *CLIP, *flags, "--out-video", name)
        return [mean(part) for part in errors_in(name)]

    q8, q4 = errors("q8", *DEVICE), errors("q4", *DEVICE, "--weights", "q4")
    unrelated = errors("other", "--device", "cpu", "--seed", 8)
    for part in range(2):
        assert q8[part] < q4[part] < unrelated[part] / 2
        assert q8[part] < unrelated[part] / 10


@pytest.mark.skipif(not shutil.which("ffprobe"), reason="ffmpeg is not installed")
def test_an_mp4_has_every_frame_and_stereo_sound_in_step():
    reprise(*RUN, *CLIP, "--out-video", "clip.mp4", "--out-audio", "clip.wav", "--report", "report.json")
    probe = ["ffprobe", "-v", "error", "-count_frames", "-show_streams", "-of", "json", "clip.mp4"]
    picture, sound = json.loads(subprocess.check_output(probe))["streams"]
    assert (picture["width"], picture["height"], picture["r_frame_rate"]) == (WIDTH, HEIGHT, "24/1")
    assert int(picture["nb_read_frames"]) == FRAMES
    assert (sound["codec_name"], sound["channels"]) == ("aac", 2)
    assert float(picture["start_time"]) == pytest.approx(0, abs=1 / 48)

    # From time zero on, as a player would.
    decode = ["ffmpeg", "-v", "error", "-copyts", "-i", "clip.mp4", "-af", "atrim=0,aresample=800", "-f", "f32le", "-"]
    heard, wanted = array.array("f", subprocess.check_output(decode)), expected("waveform")
    assert len(heard) >= len(wanted) - 16
    assert mean([abs(a - b) for a, b in zip(heard, wanted, strict=False)]) < mean([abs(b) for b in wanted]) / 3
    with wave.open("clip.wav") as file:
        assert file.getnframes() * file.getnchannels() == len(wanted)
    assert json.loads(Path("report.json").read_text())["diagnostics"]["denoiser"]["seed"] == FACTS["params"]["seed"]


def test_a_terminal_shows_the_steps_and_ctrl_c_stops_them():
    long = json.dumps({"height": 64, "width": 64, "num_inference_steps": 1000})
    Path("earlier.wav").write_text("kept")
    terminal = Terminal(
        *RUN, "--params", long, "--out-video", "clip", "--out-audio", "earlier.wav", "--report", "report.json"
    )
    terminal.expect("denoiser.*999")
    terminal.type("\x03")
    terminal.finish(128 + signal.SIGINT)
    report = json.loads(Path("report.json").read_text())
    assert report["finish_reason"] == "cancelled"
    assert report["diagnostics"]["denoiser"]["steps_done"] < 999
    assert not Path("clip").exists()
    assert Path("earlier.wav").read_text() == "kept"


def test_an_ffmpeg_that_is_missing_or_fails_is_found_out_at_once(tmp_path):
    def refusal():
        # With so little memory, any later refusal would speak of that.
        arguments = [*RUN, "--memory", "1M", "--out-video", "A.MP4"]
        return reprise(*arguments, code=1, env={**os.environ, "PATH": str(tmp_path)}).err

    assert "needs the ffmpeg program" in refusal()
    Path("ffmpeg").write_text("#!/bin/sh\necho Unknown encoder >&2\nexit 1\n")
    Path("ffmpeg").chmod(0o755)
    assert "Unknown encoder" in refusal()


def test_info_states_the_memory_that_is_just_enough():
    info = reprise("info", *LOADING, *CLIP, "--json").json
    memory = info["memory_bytes"]
    assert (info["family"], info["fits"]) == ("MiniMax-H3", True)
    assert list(memory["stages"]) == ["text_encoder", "denoiser", "audio_decoder", "video_decoder"]
    slack = 4 << 20  # the process itself differs a little from run to run
    reprise(*RUN, *CLIP, "--memory", memory["most"] + slack, "--out-video", "clip")
    short = ["--memory", memory["most"] - slack]
    assert "the pipeline needs" in reprise(*RUN, *CLIP, *short, "--out-video", "other", code=1).err
    assert "does not fit" in reprise("info", *LOADING, *CLIP, *short, code=1).out


def test_check_prints_the_stages_of_the_folder():
    assert "latents <- denoiser:video_latents" in reprise("pipeline", "check", MODEL).out


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (RUN, 2, "--out-audio or --out-video"),
        ([*RUN, "--out-video", "clip.webm"], 2, "MP4 only"),
        ([*RUN, "--out-video", __file__], 2, "an .mp4 file or a folder"),
        ([*RUN, "--out-video", "no/such/folder"], 1, "No such file"),
        ([*RUN, "--out-video", "clip", "--temperature", 1], 1, "no use for temperature"),
        (["pipeline", "run", "-m", "MiniMaxAI/MiniMax-H3", "--text", "A fox", "--top-k", 1], 1, "no use for top_k"),
        ([*RUN[:-1], "~" * 65, "--out-video", "clip", "--memory", "1M"], 1, "65 tokens, but the context holds 64"),
        (["run", "hi", "-m", MODEL], 1, "reprise pipeline run -m"),
    ],
)
def test_what_cannot_work_is_refused_before_loading(arguments, code, words):
    assert words in reprise(*arguments, code=code).err
