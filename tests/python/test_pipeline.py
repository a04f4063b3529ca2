import functools
import json
import shutil
import struct
import wave

import pytest
import reprise
from made_media import FIXTURES, HEARD, RATE, WHISPER, stored_floats, warble
from tiny import CHAT, ENDLESS, EXACT, LLAMA, MESSAGES

GREEDY = {"temperature": 0, "max_generate_length": 8}


def clip():
    data = warble(HEARD["plain"]["given"]["seconds"])[44:]
    return reprise.Audio([sample for (sample,) in struct.iter_unpack("<f", data)], RATE)


@pytest.fixture(scope="module")
def listener(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pipeline")
    shutil.copytree(LLAMA, folder / "llama")
    shutil.copytree(WHISPER, folder / "whisper")
    listen = {"id": "listen", "runner": "whisper", "artifact": "whisper", "emits": [{"id": "text", "kind": "text"}]}
    listen["inputs"] = [{"name": "audio", "from": "request:audio", "on_missing": "prune"}]
    think = {"id": "think", "runner": "llm", "artifact": "llama", "config": {"system": "Be brief."}}
    sources = {"messages": "request:messages", "text": "listen:text", "params": "request:params"}
    think["inputs"] = [{"name": name, "from": source, "on_missing": "skip"} for name, source in sources.items()]
    think["emits"] = [{"id": "text", "kind": "text", "transport": "chunk_stream", "terminal": True}]
    (folder / "multistage_config.json").write_text(json.dumps({"schema_version": 1, "stages": [listen, think]}))
    with reprise.Pipeline(folder, **EXACT) as pipeline:
        yield pipeline


def test_text_takes_only_its_route_and_gets_the_references_answer(listener):
    for inputs in ({"text": "Why is the sky blue?"}, {"messages": MESSAGES}):
        result = listener.run(params=GREEDY, **inputs)
        assert (result.text, result.audio, result.video) == (CHAT["text"], None, None)
        assert (result.report["finish_reason"], result.report["route"]) == ("completed", ["think"])


def test_audio_is_answered_as_its_transcript_is(listener, runtime):
    with reprise.Pipeline(WHISPER, runner="whisper", **EXACT) as whisper:
        heard = whisper.run(audio=clip()).text
        stereo = reprise.Audio([sample for sample in clip().samples for _ in range(2)], RATE, channels=2)
        assert heard == whisper.run(audio=stereo).text == HEARD["plain"]["text"]
    pieces = list(listener.stream(audio=clip(), params=GREEDY))
    expected = runtime.generate(heard, system="Be brief.", temperature=0, max_tokens=8)
    assert "".join(piece.text for piece in pieces) == expected.text
    assert pieces[-1].report["route"] == ["listen", "think"]


def test_a_video_models_folder_gives_the_frames_and_the_sound_of_diffusers():
    model = FIXTURES / "video/minimax_h3"
    facts = json.loads(model.with_suffix(".json").read_text())
    expected = functools.partial(stored_floats, model.with_suffix(".safetensors"))
    with reprise.Pipeline(model, config=facts["params"], weights="stored", context=64) as pipeline:
        result = pipeline.run(text=facts["prompt"], params=facts["params"])
    assert [result.video.height, result.video.width] == facts["frames"][1:3]
    pixels = [byte / 255 for byte in result.video.rgb[:: facts["pixel_stride"]]]
    assert pixels == pytest.approx(expected("pixels"), abs=0.5 / 255 + 1e-3)
    assert (result.audio.channels, result.audio.rate) == (2, 800)
    assert list(result.audio.samples) == pytest.approx(expected("waveform"), abs=1e-3)


def test_closing_cancels_a_stream():
    with reprise.Pipeline(LLAMA, runner="llm", config={"ignore_eos": True}, **ENDLESS) as pipeline:
        stream = pipeline.stream(text="Hi")
        assert next(stream).text
    assert list(stream)[-1].report["finish_reason"] == "cancelled"
    with pytest.raises(ValueError, match="closed"):
        pipeline.run(text="Hi")


@pytest.mark.parametrize(
    ("inputs", "kind", "words"),
    [
        ({"text": "Hi", "params": {"temperature": -1}}, ValueError, '"think".*temperature'),
        ({"image": reprise.Frames(bytes(3), 1, 1)}, ValueError, "no stage reads request:image"),
        ({"audio": "a.wav"}, TypeError, "reprise.Audio"),
        ({"text": "Hi", "outputs": "text"}, ValueError, "outputs"),
        ({"txet": "Hi"}, TypeError, "txet"),
    ],
)
def test_a_bad_request_raises(listener, inputs, kind, words):
    with pytest.raises(kind, match=words):
        listener.run(**inputs)


def test_a_missing_file_raises():
    with pytest.raises(FileNotFoundError, match="absent.json"):
        reprise.Pipeline("absent.json")


def test_audio_is_written_as_a_wav_of_16_bits_and_read_from_any_format(tmp_path):
    reprise.Audio([0, 0.5, -1, 2], 8000, channels=2).write(tmp_path / "a.wav")
    with wave.open(str(tmp_path / "a.wav")) as file:
        assert (file.getnchannels(), file.getframerate()) == (2, 8000)
        assert file.readframes(9) == struct.pack("<4h", 0, 16384, -32768, 32767)
    read = reprise.Audio.read(tmp_path / "a.wav")
    assert (list(read.samples), read.rate, read.channels) == ([0.25, -0.5 / 32768], 8000, 1)
    (tmp_path / "floats.wav").write_bytes(warble(0.01))
    assert reprise.Audio.read(tmp_path / "floats.wav").samples.tobytes() == warble(0.01)[44:]
    assert reprise.Audio.read(FIXTURES / "media/44100_stereo.mp3").rate == 44100
    with pytest.raises(FileNotFoundError, match="absent.wav"):
        reprise.Audio.read("absent.wav")
