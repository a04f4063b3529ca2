"""Chat completions that hear and speak, on the tiny Qwen3-Omni."""

import base64
import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from made_media import picture, warble
from protocols import CHAT
from tiny_omni import EXACTLY, MAX_FRAMES, MAX_TOKENS, OMNI, SAID, wave_error


def part_of(part):
    if isinstance(part, str):
        return {"type": "text", "text": part}
    if isinstance(part, float):
        return {
            "type": "input_audio",
            "input_audio": {"data": base64.b64encode(warble(part)).decode(), "format": "wav"},
        }
    url = f"data:image/png;base64,{base64.b64encode(picture(*part)).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}


def written(case):
    messages = [{"role": role, "content": [part_of(part) for part in parts]} for role, parts in SAID[case]["turns"]]
    return {"model": "omni", "messages": messages, "temperature": 0, "max_tokens": MAX_TOKENS}


def spoken(case, **audio):
    settings = {"voice": SAID[case]["speaker"], "format": "pcm16", "temperature": 0, "max_frames": MAX_FRAMES}
    return {**written(case), "modalities": ["text", "audio"], "audio": settings | audio}


@pytest.fixture(scope="module")
def omni(serve_module):
    return serve_module(*EXACTLY, "--context", 512, "--page-size", 4, model=OMNI)


@pytest.fixture(scope="module")
def create(omni):
    return openai.OpenAI(base_url=f"{omni.url}/v1", api_key="none", max_retries=0).chat.completions.create


def test_answers_at_once_have_the_references_text_and_sound(create):
    with ThreadPoolExecutor(len(SAID)) as pool:
        answers = list(pool.map(lambda case: create(**spoken(case)), SAID))
    for case, answer in zip(SAID, answers, strict=True):
        message = answer.choices[0].message
        assert (message.content, message.audio.transcript) == (None, SAID[case]["text"])
        assert wave_error(case, base64.b64decode(message.audio.data)) < 1e-3
        assert answer.usage.prompt_tokens == len(SAID[case]["tokens"])


def test_the_models_list_and_the_metrics_know_that_it_hears_and_speaks(omni, create):
    assert omni.get("/v1/models").json["data"][0]["features"] == ["chat", "images", "hearing", "spoken_answers"]
    before = omni.metrics()
    sound = base64.b64decode(create(**spoken("audio")).choices[0].message.audio.data)
    grown = {name: value - before.get(name, 0) for name, value in omni.metrics().items()}
    assert (grown["reprise_audio_clips_total"], grown["reprise_audio_requests"]) == (1, 0)
    assert grown["reprise_spoken_seconds_total"] == pytest.approx(len(sound) / 2 / 24_000)


def test_a_stream_adds_up_to_the_same_and_ends_after_its_sound(omni):
    choices = [event["choices"][0] for event in omni.post(CHAT, spoken("mixed") | {"stream": True}).events]
    pieces = [choice["delta"].get("audio", {}) for choice in choices]
    assert "".join(piece.get("transcript", "") for piece in pieces) == SAID["mixed"]["text"]
    assert wave_error("mixed", b"".join(base64.b64decode(piece.get("data", "")) for piece in pieces)) < 1e-3
    assert [choice["finish_reason"] for choice in choices] == [None] * (len(choices) - 1) + ["stop"]
    assert sum("id" in piece for piece in pieces) == 1
    assert "expires_at" in pieces[-2]


@pytest.mark.parametrize("stream", [False, True])
def test_speech_that_is_cut_short_ends_the_choice_with_length(omni, stream):
    response = omni.post(CHAT, spoken("text", max_frames=5) | {"stream": stream})
    assert (response.events[-1] if stream else response.json)["choices"][0]["finish_reason"] == "length"


def test_a_spoken_answer_reuses_its_clip_and_sounds_the_same(create):
    first, second = create(**spoken("audio")), create(**spoken("audio"))
    assert second.usage.prompt_tokens_details.cached_tokens >= len(SAID["audio"]["tokens"]) - 4
    assert wave_error("audio", base64.b64decode(second.choices[0].message.audio.data)) < 1e-3
    assert second.choices[0].message.audio.id != first.choices[0].message.audio.id


def test_turns_too_long_for_the_talker_are_refused_before_a_stream_begins(serve, tmp_path):
    ports = ["prompt", "hidden", "tokens"]
    stages = [
        {
            "id": "llm",
            "runner": "llm",
            "emits": [{"id": p, "kind": "hidden" if p == "hidden" else "codec"} for p in ports],
        },
        {
            "id": "talker",
            "runner": "talker",
            "max_seq": 64,
            "inputs": [{"name": port, "from": f"llm:{port}"} for port in ports],
            "emits": [{"id": "codes", "kind": "codec", "transport": "chunk_stream"}],
        },
        {
            "id": "vocoder",
            "runner": "code2wav",
            "inputs": [{"name": "codes", "from": "talker:codes"}],
            "emits": [{"id": "pcm", "kind": "audio", "transport": "chunk_stream", "terminal": True}],
        },
    ]
    shutil.copytree(OMNI, tmp_path / "omni")
    file = tmp_path / "stages.json"
    file.write_text(json.dumps({"schema_version": 1, "stages": [stage | {"artifact": "omni"} for stage in stages]}))
    omni = serve("--pipeline", file, *EXACTLY, model=None)
    response = omni.post(CHAT, spoken("image") | {"stream": True})
    assert (response.status, "the talker has room for 47" in response.json["error"]["message"]) == (400, True)
    audio = omni.post(CHAT, spoken("text")).json["choices"][0]["message"]["audio"]
    assert wave_error("text", base64.b64decode(audio["data"])) < 1e-3


def test_text_alone_has_no_audio_and_reuses_its_clip(create):
    create(**written("audio"))
    answer = create(**spoken("audio") | {"modalities": ["text"]})
    assert (answer.choices[0].message.content, answer.choices[0].message.audio) == (SAID["audio"]["text"], None)
    assert answer.usage.prompt_tokens_details.cached_tokens >= len(SAID["audio"]["tokens"]) - 4


@pytest.mark.parametrize(("name", "start"), [("wav", b"RIFF"), ("flac", b"fLaC"), ("opus", b"OggS")])
def test_a_whole_answer_comes_in_the_format_asked_for(create, name, start):
    for choice in create(**spoken("text", format=name, voice="alloy"), n=2).choices:
        data = base64.b64decode(choice.message.audio.data, validate=True)
        assert data.startswith(start)
        assert name != "wav" or wave_error("text", data[44:]) < 1e-3


def test_an_earlier_answer_may_be_named_by_its_audio(omni):
    audio = omni.post(CHAT, spoken("text")).json["choices"][0]["message"]["audio"]

    def following(**answer):
        body = written("text")
        body["messages"] += [{"role": "assistant", **answer}, {"role": "user", "content": "And then?"}]
        response = omni.post(CHAT, body).json
        return response["error"]["message"] if "error" in response else response["choices"]

    expected = following(content=audio["transcript"])
    assert expected != following(content="")
    assert following(audio={"id": audio["id"]}) == expected
    assert following(content="", audio=audio) == expected
    assert following(content=None, audio={**audio, "id": "other"}) == expected
    assert "messages[2].audio.id names no answer" in following(audio={"id": "other"})


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (spoken("text", voice="bob"), "audio.voice must be one of aiden, chelsie, ethan"),
        (spoken("text", format="aac"), "audio.format must be mp3, opus, flac, wav or pcm16"),
        (spoken("text", format="wav") | {"stream": True}, "pcm16 in a stream"),
        (spoken("text", temperature=-1), "audio.temperature must be from 0 to 2"),
        (spoken("text") | {"modalities": ["smell"]}, "modalities[0] must be text or audio"),
        (spoken("text") | {"add_generation_prompt": False}, "opening the assistant's turn"),
    ],
)
def test_a_bad_order_is_refused(omni, body, words):
    response = omni.post(CHAT, body)
    assert (response.status, words in response.json["error"]["message"]) == (400, True), response.body


def test_a_clip_is_held_to_max_audio(serve):
    omni = serve("--max-audio", 2, model=OMNI)
    assert omni.post(CHAT, written("short_audio")).status == 200
    assert "audio 1" in omni.post(CHAT, written("audio")).json["error"]["message"]


def test_a_model_without_a_talker_refuses_to_speak(server):
    response = server.post(CHAT, spoken("text"))
    assert (response.status, "serve a model that speaks" in response.json["error"]["message"]) == (400, True)


def test_clients_that_leave_give_up_their_places_in_the_talker(serve):
    omni = serve(*EXACTLY, "--max-batch", 1, "--context", 2048, model=OMNI)
    endless = spoken("audio", max_frames=None) | {"stream": True, "ignore_eos": True, "max_tokens": None}
    for _ in range(3):
        connection = omni.send("POST", CHAT, endless)
        response = connection.getresponse()
        assert any(b'"data"' in line for line in response)
        response.close()
        connection.close()
    audio = omni.post(CHAT, spoken("text")).json["choices"][0]["message"]["audio"]
    assert wave_error("text", base64.b64decode(audio["data"])) < 1e-3
    assert omni.stop() == 0
