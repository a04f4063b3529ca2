"""Image and audio parts in each protocol, and the transcription routes, on tiny models."""

import base64
import json
import re
import shutil

import anthropic
import openai
import pytest
from made_media import FIXTURES, HEARD, SEEN, SMOLVLM, WHISPER, picture, warble
from openai.types.audio import Transcription, TranscriptionVerbose
from protocols import CHAT, MESSAGES, RESPONSES, user
from serving import MODELS, wait_until

TRANSCRIBE = "/v1/audio/transcriptions"
(SIZE, QUESTION), TOKENS = SEEN["one"]["parts"], SEEN["one"]["tokens"]
IMAGE, SOUND = picture(*SIZE), warble(1.3)
FORM = {"Content-Type": 'multipart/form-data; boundary="--b"'}


def encoded(data):
    return base64.b64encode(data).decode()


def data_url(data):
    return f"data:image/jpeg;base64,{encoded(data)}"


def text(words):
    return {"type": "text", "text": words}


def image_url(url):
    return {"type": "image_url", "image_url": {"url": url}}


def image_block(data):
    return {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": encoded(data)}}


def input_audio(data):
    return {"type": "input_audio", "input_audio": {"data": encoded(data), "format": "wav"}}


def form(*fields):
    head = '----b\r\ncontent-disposition: form-data; filename="x; name=y"; name={}\r\n\r\n'
    return b"".join(head.format(name).encode() + value + b"\r\n" for name, value in fields) + b"----b--\r\n"


def client_of(server):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0)


def features_of(server):
    return server.get("/v1/models").json["data"][0]["features"]


@pytest.fixture(scope="module")
def seeing(serve_module):
    flags = ["--transcriber", WHISPER, "--temperature", 0, "--ignore-eos", "--max-tokens", 8, "--page-size", 4]
    return serve_module(*flags, model=SMOLVLM)


@pytest.fixture(scope="module")
def hearing(serve_module):
    return serve_module("--weights", "stored", model=WHISPER)


@pytest.fixture
def audio(hearing):
    with client_of(hearing) as client:
        yield client.audio


@pytest.fixture
def claude(seeing):
    with anthropic.Anthropic(base_url=seeing.url, api_key="none", max_retries=0) as client:
        yield client.messages


def test_an_image_gives_the_references_tokens(seeing):
    wrapped = base64.encodebytes(IMAGE).decode()
    for url in (data_url(IMAGE), f"data:;base64,{wrapped}", data_url(IMAGE).rstrip("=")):
        assert seeing.post("/tokenize", {"messages": [user([image_url(url), text(QUESTION)])]}).json["tokens"] == TOKENS


def test_every_protocol_sees_the_same_and_encodes_it_once(seeing, claude):
    before = seeing.metrics()
    with client_of(seeing) as gpt:
        chat = gpt.chat.completions.create(model="any", messages=[user([image_url(data_url(IMAGE)), text(QUESTION)])])
        parts = [{"type": "input_image", "image_url": data_url(IMAGE)}, {"type": "input_text", "text": QUESTION}]
        response = gpt.responses.create(model="any", input=[user(parts)])
    asked = {"model": "any", "messages": [user([image_block(IMAGE), text(QUESTION)])]}
    message = claude.create(**asked, max_tokens=8)
    assert chat.choices[0].message.content == response.output_text == message.content[0].text
    assert chat.usage.prompt_tokens == claude.count_tokens(**asked).input_tokens == len(TOKENS)
    assert message.usage.cache_read_input_tokens >= len(TOKENS) - 4
    grown = {name: seeing.metrics()[name] - before[name] for name in before if name.startswith("reprise_images")}
    assert grown == {"reprise_images_total": 3, "reprise_images_encoded_total": 1}


def test_no_line_break_is_put_beside_an_image(seeing):
    parts = [text("a"), image_url(data_url(IMAGE)), text("b")]
    tokens = seeing.post("/tokenize", {"messages": [user(parts)]}).json["tokens"]
    assert re.search(r"user\na<.*>b<\|im_end", seeing.post("/detokenize", {"tokens": tokens}).json["prompt"], re.DOTALL)


def test_an_image_in_a_tools_result_is_seen(seeing, claude):
    def history(block):
        call = {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "look", "input": {}}]}
        return [user("Look."), call, user([{"type": "tool_result", "tool_use_id": "c", "content": [block]}])]

    before = seeing.metrics()["reprise_images_total"]
    claude.create(model="any", max_tokens=1, messages=history(image_block(picture(30, 30))))
    linked = {"type": "image", "source": {"type": "url", "url": f"{seeing.url}/health"}}
    claude.create(model="any", max_tokens=1, messages=history(linked))
    assert seeing.metrics()["reprise_images_total"] == before + 1


def test_an_answer_about_an_image_can_be_begun_for_the_model(seeing, claude):
    question = user([image_block(IMAGE), text(QUESTION)])
    before = seeing.metrics()["reprise_images_total"]
    usage = claude.create(model="any", max_tokens=1, messages=[question, {"role": "assistant", "content": "{"}]).usage
    assert usage.input_tokens + usage.cache_read_input_tokens == len(TOKENS) + 1
    assert seeing.metrics()["reprise_images_total"] == before + 1


def test_an_audio_part_stands_for_its_transcript(seeing):
    words = seeing.post(TRANSCRIBE, form(("file", SOUND)), FORM).json["text"]
    expected = seeing.post("/tokenize", {"messages": [user(words)]}).json["tokens"]
    for part in (
        {"type": "input_audio", "input_audio": {"data": encoded(SOUND), "format": "mp3"}},
        {"type": "audio_url", "audio_url": {"url": data_url(SOUND)}},
    ):
        assert words and seeing.post("/tokenize", {"messages": [user([part])]}).json["tokens"] == expected


def test_a_chat_with_audio_is_answered_as_its_transcript_is_and_heard_once(seeing):
    sound = warble(1.5)
    words = seeing.post(TRANSCRIBE, form(("file", sound)), FORM).json["text"]
    with client_of(seeing) as gpt:
        expected = gpt.chat.completions.create(model="any", messages=[user(words)]).choices[0].message.content
        before = seeing.metrics()["reprise_transcribed_seconds_total"]
        asked = {"model": "any", "messages": [user([input_audio(sound)])]}
        chunks = gpt.chat.completions.create(**asked, stream=True)
        assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == expected
        for salt, heard in [(None, 1.5), ("other", 3)]:
            answer = gpt.chat.completions.create(**asked, extra_body={"cache_salt": salt})
            assert answer.choices[0].message.content == expected
            assert seeing.metrics()["reprise_transcribed_seconds_total"] - before == pytest.approx(heard)


def test_a_chat_that_fails_after_its_audio_keeps_its_status_and_words(seeing):
    def error_of(*parts):
        response = seeing.post(CHAT, {"messages": [user(list(parts))], "stream": True})
        assert response.status == 400
        return response.json["error"]

    assert "audio 2: cannot be read as audio" in error_of(input_audio(SOUND), input_audio(IMAGE))["message"]
    assert error_of(input_audio(warble(0.7)), text("a b " * 3000))["code"] == "context_length_exceeded"
    assert "257 audio parts" in error_of(*[input_audio(b"x")] * 257)["message"]


def test_chats_that_wait_to_be_heard_hold_up_no_other_and_end_with_their_clients(serve):
    server = serve("--transcriber", WHISPER, "--max-body", "100M")
    long = (FIXTURES / "media/ten_minutes.flac").read_bytes()
    # More than there are threads that parse, and each with far more audio than it gets to.
    body = {"messages": [user([input_audio(long)] * 256)], "context_cache_lookup_policy": "bypass"}
    waiting = [server.send("POST", CHAT, body) for _ in range(4)]
    wait_until(lambda: server.metrics()["reprise_audio_requests"] == 4)
    assert server.post(CHAT, {"messages": [user("Hi")], "max_tokens": 1}).status == 200
    assert server.metrics()["reprise_audio_requests"] == 4
    for connection in waiting:
        connection.close()
    wait_until(lambda: server.metrics()["reprise_audio_requests"] == 0)
    assert server.metrics()["reprise_transcribed_seconds_total"] < 256 * 600


def test_no_url_is_fetched_and_no_path_read(seeing):
    file = str(FIXTURES / "media/grey.png")
    for place in (f"{seeing.url}/version", f"file://{file}", file):
        for path, part in [
            (CHAT, image_url(place)),
            (CHAT, {"type": "audio_url", "audio_url": {"url": place}}),
            (CHAT, {"type": "image", "image": place}),
            (RESPONSES, {"type": "input_image", "image_url": place}),
            (RESPONSES, {"type": "input_image", "file_id": place}),
            (MESSAGES, {"type": "image", "source": {"type": "url", "url": place}}),
        ]:
            response = seeing.post(path, {"input" if path == RESPONSES else "messages": [user([part])]})
            assert response.status == 400 and "fetches no URL and reads no path" in response.json["error"]["message"]
    assert not any('route="/version"' in sample for sample in seeing.metrics())


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("data:image/png;base64,", "holds no data"),
        ("data:image/png;base64,a!b", "content[0].image_url.url is not base64"),
        ("data:image/svg+xml,<svg>", "base64"),
        (data_url(IMAGE[:200]), "image 1: this PNG file is damaged"),
        (data_url(SOUND[:100]), "its format is WAV"),
    ],
    ids=range(5),
)
def test_a_bad_image_is_a_bad_request(seeing, url, cause):
    response = seeing.post(CHAT, {"messages": [user([image_url(url)])], "stream": True})
    assert response.status == 400 and cause in response.json["error"]["message"]


@pytest.mark.parametrize(
    ("case", "keys"), [("plain", {}), ("german", {"language": "de"}), ("prompt", {"prompt": "names"})]
)
def test_transcriptions_are_the_references(audio, case, keys):
    raw = audio.transcriptions.with_raw_response.create(model="whisper-1", file=("wrong.mp3", SOUND), **keys)
    transcription = Transcription.model_validate_json(raw.text)
    assert (transcription.text, transcription.usage.seconds) == (HEARD[case]["text"], 2)


def test_translations(hearing):
    response = hearing.post("/v1/audio/translations", form(("language", b"fr"), ("file", SOUND)), FORM)
    assert response.json["text"] == HEARD["translated"]["text"]


def test_every_format_and_the_stream_say_the_same(audio):
    keys = {"model": "any", "file": warble(13.37)}
    expected = HEARD["long"]["text"]
    assert audio.transcriptions.create(**keys, response_format="text") == expected + "\n"
    *deltas, done = audio.transcriptions.create(**keys, stream=True)
    assert len(deltas) > 1 and "".join(event.delta for event in deltas) == done.text == expected

    raw = audio.transcriptions.with_raw_response.create(
        **keys, response_format="verbose_json", timestamp_granularities=["segment"]
    )
    verbose = TranscriptionVerbose.model_validate_json(raw.text)
    assert verbose.duration == 13.37 and verbose.language in ("english", "german", "french")
    assert "".join(segment.text for segment in verbose.segments).lstrip() == expected
    cues = [(s.start, s.end, " ".join(s.text.split())) for s in verbose.segments if s.text.strip()]
    vtt = "".join(f"00:00:{start:06.3f} --> 00:00:{end:06.3f}\n{words}\n\n" for start, end, words in cues)
    assert audio.transcriptions.create(**keys, response_format="vtt") == "WEBVTT\n\n" + vtt
    srt = "".join(f"{number}\n{cue}\n\n" for number, cue in enumerate(vtt.split("\n\n")[:-1], 1))
    assert audio.transcriptions.create(**keys, response_format="srt") == srt.replace(".", ",")


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (form(("model", b"any")), "no field called file"),
        (form(("file", b"")), "it is empty"),
        (form(("file", IMAGE), ("stream", b"true")), "its format is PNG"),
        (form(("file", SOUND), ("file", SOUND)), "several fields"),
        (form(("file", SOUND), ("language", b"Klingon")), "Klingon"),
        (form(("file", SOUND), ("response_format", b"xml")), "verbose_json"),
        (form(("file", SOUND), ("stream", b"maybe")), "true or false"),
        (form(("file", SOUND), ("stream", b"true"), ("response_format", b"srt")), "no times"),
        (form(("file", SOUND), ("timestamp_granularities[]", b"word")), "only segment"),
        (form(("file", SOUND), ("prompt", b"x" * 20_000)), "16"),
        (form(*[("a", b"")] * 65), "over 64 fields"),
        (form(("file", SOUND))[:-20], "cut short"),
        (b"----b\r\n" + b"x" * 5000 + b"\r\n----b--", "headers"),
        (b"{}", "boundary"),
    ],
    ids=range(14),
)
def test_a_bad_form_is_a_bad_request(hearing, body, cause):
    response = hearing.post(TRANSCRIBE, body, FORM)
    assert response.status == 400 and cause in response.json["error"]["message"]


def test_the_length_of_a_recording_is_limited(serve):
    server = serve("--max-audio", 1, "--transcriber", WHISPER)
    for response in (
        server.post(TRANSCRIBE, form(("file", SOUND)), FORM),
        server.post(CHAT, {"messages": [user([input_audio(SOUND)])]}),
    ):
        assert response.status == 400 and "limit of 1 second" in response.json["error"]["message"]
    (event,) = server.post(TRANSCRIBE, form(("file", SOUND), ("stream", b"true")), FORM).events
    assert "limit of 1 second" in event["error"]["message"]


def test_a_closed_connection_cancels_and_the_queue_is_limited(serve):
    server = serve("--max-body", "100M", "--max-queue", 1, model=WHISPER)
    long = form(("file", warble(1, repeats=1000)), ("stream", b"true"))
    running = server.send("POST", TRANSCRIBE, long, FORM)
    stream = running.getresponse()
    assert any(b"transcript.text.delta" in line for line in stream)
    waiting = server.send("POST", TRANSCRIBE, form(("file", SOUND)), FORM)
    wait_until(lambda: server.metrics()["reprise_audio_requests"] == 2)
    assert server.post(TRANSCRIBE, form(("file", SOUND)), FORM).status == 429
    waiting.close()
    wait_until(lambda: server.metrics()["reprise_audio_requests"] == 1)
    stream.close()
    running.close()
    wait_until(lambda: server.metrics()["reprise_audio_requests"] == 0)
    assert server.metrics()["reprise_transcribed_seconds_total"] < 500
    assert server.post(TRANSCRIBE, form(("file", SOUND)), FORM).status == 200


def test_a_route_with_no_model_says_how_to_get_one(server, hearing):
    for served, path, cause in [
        (server, TRANSCRIBE, "--transcriber"),
        (server, "/v1/audio/speech", "--pipeline"),
        (hearing, CHAT, TRANSCRIBE),
        (hearing, MESSAGES, TRANSCRIBE),
        (hearing, "/tokenize", TRANSCRIBE),
    ]:
        response = served.post(path, {})
        assert response.status == 404 and cause in response.json["error"]["message"]
    assert "multipart/form-data" in hearing.post(TRANSCRIBE, {}).json["error"]["message"]


def test_models_list_what_is_served(server, seeing, hearing):
    assert features_of(server) == ["chat"] and features_of(hearing) == ["transcription"]
    assert features_of(seeing) == ["chat", "images", "transcription"]


@pytest.mark.parametrize("task", ["transcribe", "translate"])
def test_a_pipelines_stages_are_served_with_their_settings(serve, tmp_path, task):
    for name, model in [("ears", WHISPER), ("brain", MODELS / "llama")]:
        shutil.copytree(model, tmp_path / name)
    listen = {"id": "listen", "runner": "whisper", "artifact": "ears", "config": {"language": "de", "task": task}}
    think = {"id": "think", "runner": "llm", "artifact": "brain", "max_seq": 200, "config": {"system": "Be brief."}}
    listen["inputs"], think["inputs"] = (
        [{"name": "audio", "from": "request:audio"}],
        [{"name": "text", "from": "listen:text"}],
    )
    listen["emits"] = think["emits"] = [{"id": "text", "kind": "text", "transport": "chunk_stream"}]
    file = tmp_path / "pipeline.json"
    file.write_text(json.dumps({"schema_version": 1, "stages": [listen, think], "terminals": ["think:text"]}))
    server = serve("--pipeline", file, model=None)

    assert features_of(server) == ["chat", "transcription"]
    verbose = server.post(TRANSCRIBE, form(("file", SOUND), ("response_format", b"verbose_json")), FORM).json
    assert verbose["language"] == "german"
    routes = {"transcribe": TRANSCRIBE, "translate": "/v1/audio/translations"}
    heard = {name: server.post(route, form(("file", SOUND)), FORM).json["text"] for name, route in routes.items()}
    assert heard["transcribe"] != heard["translate"]
    counted = server.post("/tokenize", {"messages": [user("Hi")]}).json
    assert counted["max_model_len"] == 200 and "Be brief." in server.post("/detokenize", counted).json["prompt"]
    spoken = server.post("/tokenize", {"messages": [user([input_audio(SOUND)])]}).json
    assert spoken == server.post("/tokenize", {"messages": [user(heard[task])]}).json
