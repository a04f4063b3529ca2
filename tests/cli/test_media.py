"""Images and audio in run, chat, batch and info."""

import json
import re
from pathlib import Path

import pytest
from driver import TINY, read_responses, reprise, user, write_batch
from made_media import HEARD, SEEN, SMOLVLM, WHISPER, picture, warble

SEES = ["-m", SMOLVLM, "--temperature", 0, "--max-tokens", 8, "--ignore-eos"]
HEARS = ["-m", WHISPER, "--weights", "stored"]
(SIZE, QUESTION), TOKENS = SEEN["one"]["parts"], SEEN["one"]["tokens"]


@pytest.fixture(autouse=True)
def files(sandbox):
    Path("a.png").write_bytes(picture(*SIZE))
    Path("b.png").write_bytes(picture(40, 50))
    Path("a.wav").write_bytes(warble(1.3))


def asking(path, kind="image"):
    return {"messages": user([{"type": kind, kind: path}, {"type": "text", "text": QUESTION}])}


def test_run_shows_the_image_before_the_question():
    response = reprise("run", *SEES, "--image", "a.png", QUESTION, "--json").json
    assert response["formatted_complete_request"] == SEEN["one"]["prompt"]
    assert response["prompt_tokens"] == len(TOKENS)
    assert response["messages"] == asking("a.png")["messages"]
    piped = reprise("run", *SEES, "--image", "-", QUESTION, "--json", stdin=picture(*SIZE)).json
    assert piped["output_token_ids"] == response["output_token_ids"]


def test_run_takes_several_images_and_no_words():
    response = reprise("run", *SEES, "--image", "a.png", "--image", "b.png", "--json").json
    assert "<image><image><|im_end|>" in response["formatted_complete_request"]


def test_image_max_tokens_scales_an_image_down():
    limited = SEEN["limited"]
    size, question = limited["parts"]
    Path("c.png").write_bytes(picture(*size))
    flags = ["--image", "c.png", question, "--json", "--image-max-tokens", limited["image_max_tokens"]]
    assert reprise("run", *SEES, *flags).json["prompt_tokens"] == len(limited["tokens"])


def test_a_gguf_takes_the_encoder_that_mmproj_names():
    Path("alone.gguf").write_bytes((SMOLVLM / "gguf/tiny-F16.gguf").read_bytes())
    command = ["run", "-m", "alone.gguf", "--max-tokens", 1, "--image", "a.png", QUESTION, "--json"]
    assert "--mmproj" in reprise(*command, code=1).err
    assert reprise(*command, "--mmproj", SMOLVLM / "gguf/mmproj-tiny-F16.gguf").json["output_token_ids"]


@pytest.mark.parametrize(
    ("case", "flags"),
    [("plain", []), ("german", ["--language", "German"]), ("translated", ["--language", "fr", "--translate"])],
)
def test_a_whisper_model_transcribes(case, flags):
    assert reprise("run", *HEARS, "--audio", "a.wav", *flags).out == HEARD[case]["text"] + "\n"


def test_each_recording_gets_a_line_of_json():
    lines = reprise("run", *HEARS, "--audio", "-", "--audio", "a.wav", "names", "--json", stdin=warble(1.3)).out
    responses = [json.loads(line) for line in lines.splitlines()]
    assert [(r["request_idx"], r["output_text"]) for r in responses] == [(i, HEARD["prompt"]["text"]) for i in (0, 1)]
    assert responses[0]["language"] == HEARD["prompt"]["language"] and responses[0]["duration"] == 1.3


def test_a_long_recording_is_printed_whole_and_as_subtitles():
    Path("long.wav").write_bytes(warble(13.37))
    assert reprise("run", *HEARS, "--audio", "long.wav").out == HEARD["long"]["text"] + "\n"
    subtitles = reprise("run", *HEARS, "--audio", "long.wav", "--subtitles", "srt").out
    cues = re.findall(r"(\d+)\n00:00:\d\d,\d{3} --> 00:00:\d\d,\d{3}\n(.+)\n\n", subtitles)
    assert [int(number) for number, _ in cues] == list(range(1, len(cues) + 1))
    assert "".join(text for _, text in cues).replace(" ", "") == HEARD["long"]["text"].replace(" ", "")


def test_a_transcriber_puts_the_words_into_the_prompt():
    words = reprise("run", "-m", WHISPER, "--audio", "a.wav").out.strip()
    command = [*TINY, "--transcriber", WHISPER, "--max-tokens", 1]
    assert words in reprise("run", *command, "--audio", "a.wav", "--json").json["formatted_complete_request"]
    write_batch([asking("a.wav", "audio")])
    reprise("batch", "in.json", "-o", "out.json", *command)
    assert words in read_responses()[0]["formatted_complete_request"]


def test_info_and_pull_know_whisper():
    described = reprise("info", WHISPER, "--json").json
    assert described["family"] == "whisper" and described["fits"]
    assert "Raise --memory" in reprise("info", WHISPER, "--memory", "1M", code=1).err
    assert reprise("pull", WHISPER).out == f"{WHISPER}\n"


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        ([*SEES, "--image", "missing.png"], 1, "missing.png"),
        ([*SEES, "--image", "a.wav"], 1, "a.wav: cannot be read as an image: its format is WAV"),
        ([*SEES, "--image", "-"], 2, "piped"),
        ([*TINY, "--image", "a.png"], 1, "vision model"),
        ([*TINY, "--audio", "a.wav"], 1, "--transcriber"),
        ([*TINY, "hi", "--language", "de"], 2, "--audio"),
        ([*HEARS, "hi"], 1, "--audio FILE"),
        ([*HEARS, "--audio", "a.png"], 1, "a.png: cannot be read as audio"),
        ([*HEARS, "--audio", "a.wav", "--image", "a.png"], 2, "--image"),
        ([*HEARS, "--audio", "a.wav", "--language", "Klingon"], 2, "Klingon"),
    ],
)
def test_run_says_what_is_wrong(arguments, code, cause):
    assert cause in reprise("run", *arguments, code=code).err


def test_chat_attaches_an_image_to_the_next_message():
    Path("my cat.png").write_bytes(picture(*SIZE))
    expected = reprise("run", *SEES, "--image", "a.png", QUESTION).out
    assert expected != reprise("run", *SEES, QUESTION).out
    for typed in ("my cat.png", "'my cat.png' ", r"my\ cat.png"):
        assert reprise("chat", *SEES, stdin=f"/image {typed}\n{QUESTION}\n").out == expected
    assert reprise("chat", *SEES, "--image", "a.png", stdin=f"{QUESTION}\nAnd?\n").out.startswith(expected)


def test_chat_goes_on_after_a_bad_file():
    outcome = reprise("chat", *SEES, stdin=f"/image .\n/image a.wav\n/image\n/audio a.wav\n{QUESTION}\n", code=1)
    assert outcome.err.count("error:") == 5 and outcome.out == reprise("run", *SEES, QUESTION).out


def test_batch_finds_files_beside_itself_and_fails_a_bad_one_alone():
    Path("set").mkdir()
    Path("set/c.png").write_bytes(picture(*SIZE))
    paths = ["a.png", "c.png", "missing.png", "data:image/png;base64,AAAA"]
    Path("set/in.json").write_text(json.dumps([asking(path) for path in paths]))
    reprise("batch", "set/in.json", "-o", "out.json", *SEES, code=1)
    here, beside, missing, inline = read_responses()
    assert here["prompt_tokens"] == len(TOKENS) and here["output_token_ids"] == beside["output_token_ids"]
    assert beside["cache"]["reused_tokens"] > len(TOKENS) / 2 and beside["messages"] == asking("c.png")["messages"]
    assert "missing.png" in missing["error"] and "the path of a file" in inline["error"]


def test_resume_notices_a_changed_image():
    write_batch([asking("a.png"), asking("later.png")])
    command = ["batch", "in.json", "-o", "out.json", *SEES, "--resume"]
    reprise(*command, code=1)
    Path("later.png").write_bytes(picture(9, 9))
    assert "request 0, its files" in reprise(*command, "--image-max-tokens", 20, code=1).err
    Path("a.png").write_bytes(picture(9, 9))
    assert "request 0, its files" in reprise(*command, code=1).err
    Path("a.png").write_bytes(picture(*SIZE))
    reprise(*command)
    assert all(response["output_token_ids"] for response in read_responses())
