"""The official client's audio calls, on a real voice and a real Whisper."""

import io
import json
import re
import shutil
import subprocess
import wave

import openai
import pytest
from browser import ENTER
from made_media import FIXTURES
from serving import PROGRAM, wait_until

WORDS = "Today the weather is very nice."
SPEECH = "/v1/audio/speech"


def stage(runner, model, takes, gives, kind):
    return {
        "id": runner,
        "runner": runner,
        "artifact": f"hf:{model}",
        "inputs": [{"name": takes, "from": f"request:{takes}"}],
        "emits": [{"id": gives, "kind": kind, "transport": "chunk_stream", "terminal": True}],
    }


@pytest.fixture(scope="module")
def voice(serve_module, tmp_path_factory):
    stages = [
        stage("whisper", "openai/whisper-tiny", "audio", "text", "text"),
        # Without noise the voice says a text the same way every time.
        stage("piper", "rhasspy/piper-voices", "text", "pcm", "audio") | {"config": {"noise_scale": 0, "noise_w": 0}},
    ]
    file = tmp_path_factory.mktemp("voice") / "pipeline.json"
    file.write_text(json.dumps({"schema_version": 1, "stages": stages}))
    fetched = subprocess.run([PROGRAM, "pull", file], capture_output=True, text=True)
    if fetched.returncode != 0 or not shutil.which("espeak-ng"):
        pytest.skip(f"cannot get the voice: {fetched.stderr.strip() or 'espeak-ng is not installed'}")
    return serve_module("--pipeline", file, "--threads", 2, model=None)


@pytest.fixture
def audio(voice):
    with openai.OpenAI(base_url=f"{voice.url}/v1", api_key="none", max_retries=0) as client:
        yield client.audio


def say(audio, words=WORDS, **keys):
    return audio.speech.create(model="tts-1", voice="alloy", input=words, **keys)


def words_of(text):
    return re.findall(r"\w+", text.lower())


def test_a_recording_is_transcribed(audio):
    heard = audio.transcriptions.create(model="whisper-1", file=FIXTURES / "speech/question.opus")
    assert heard.text == "What is the capital of France?"


def test_speech_comes_as_mp3_unless_asked_and_can_be_understood(audio):
    spoken = say(audio)
    assert spoken.response.headers["Content-Type"] == "audio/mpeg"
    assert words_of(audio.transcriptions.create(model="any", file=spoken.content).text) == words_of(WORDS)


def test_the_other_formats_and_speed(audio):
    for name, start in [("flac", b"fLaC"), ("opus", b"OggS")]:
        assert say(audio, "Hi.", response_format=name).content.startswith(start)
    with wave.open(io.BytesIO(say(audio, response_format="wav").content)) as file:
        assert (file.getframerate(), file.getnchannels(), file.getsampwidth()) == (24000, 1, 2)
        usual = len(file.readframes(1 << 24))
    assert 1 < usual / 48000 < 4
    assert len(say(audio, response_format="pcm", speed=2).content) < 0.8 * usual


def test_speech_starts_before_it_is_all_made_and_a_closed_connection_ends_it(voice, audio):
    keys = {"model": "any", "voice": "any", "input": f"{WORDS} " * 120, "response_format": "pcm"}
    before = voice.metrics()["reprise_spoken_seconds_total"]
    with audio.speech.with_streaming_response.create(**keys) as response:
        assert next(response.iter_bytes(4800)) and voice.metrics()["reprise_audio_requests"] == 1
    wait_until(lambda: voice.metrics()["reprise_audio_requests"] == 0)
    assert 0 < voice.metrics()["reprise_spoken_seconds_total"] - before < 60


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"input": " "}, "input must be"),
        ({"input": "é" * 4097}, "4,097 characters"),
        ({"speed": 5}, "from 0.25 to 4"),
        ({"response_format": "aac"}, "mp3, opus, flac, wav or pcm"),
        ({"stream_format": "sse"}, "stream_format"),
    ],
)
def test_a_bad_request_for_speech(voice, keys, cause):
    response = voice.post(SPEECH, {"input": "Hi", **keys})
    assert response.status == 400 and cause in response.json["error"]["message"]


def test_the_page_speaks(voice, browser):
    browser.open(voice.url)
    wait_until(lambda: browser.texts("#model option"))
    browser.run("""
        const start = AudioBufferSourceNode.prototype.start;
        window.played = 0;
        AudioBufferSourceNode.prototype.start = function (at) { played += this.buffer.duration; start.call(this, at); };
    """)
    browser.type("#message", WORDS + ENTER)
    wait_until(lambda: browser.run("return played") > 1)
    assert browser.texts("#notice") == [""] and browser.complaints() == []
