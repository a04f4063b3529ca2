"""The chat page, in a browser."""

import json
import re
import shutil

import pytest
from browser import ENTER, ESCAPE
from made_media import FIXTURES, HEARD, SEEN, SMOLVLM, WHISPER, picture, warble
from serving import MODELS, wait_until
from tiny_omni import OMNI, SAID

HOSTILE = "<img src=x onerror='window.ran=1'><script>window.ran=1</script><b>&amp;</b>"
GREEDY = ["--temperature", 0, "--ignore-eos"]


def hostile_model(folder, opening):
    """The tiny model, with each merged token spelt as HTML in one of the forms that the page renders."""
    shutil.copytree(MODELS / "llama", folder)
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    forms = ["{}", "`{}`", "**{}**", "\n# {}\n", "\n```html\n{}\n```\n"]
    vocabulary = tokenizer["model"]["vocab"]
    for index, pair in enumerate(tokenizer["model"]["merges"]):
        text = forms[index % len(forms)].format(f"{HOSTILE}{index}")
        vocabulary[text.replace(" ", "Ġ").replace("\n", "Ċ")] = vocabulary.pop("".join(pair))
    tokenizer["model"]["merges"] = []
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    config = json.loads((folder / "tokenizer_config.json").read_text())
    config["chat_template"] = config["chat_template"].replace("assistant\n", "assistant\n" + opening)
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


@pytest.mark.parametrize(
    ("opening", "places"),
    [("", [".text p", ".text p code", ".text strong", ".text h3", ".text pre"]), ("<think>\n", [".thoughts div"])],
)
def test_html_in_the_models_output_stays_text(serve, browser, tmp_path, opening, places):
    sampling = ["--temperature", 100, "--top-k", 0, "--seed", 1, "--max-tokens", 400, "--ignore-eos"]
    server = serve(*sampling, "--served-model-name", HOSTILE, model=hostile_model(tmp_path / "model", opening))
    browser.open(server.url)
    browser.ask(HOSTILE)
    for place in [*places, ".user", "#model option"]:
        assert any(HOSTILE in text for text in browser.texts(place)), place
    assert browser.texts("main :is(img, script, b), details[open]") == []
    assert browser.run("return window.ran") is None and browser.complaints() == []


def test_the_page_loads_nothing_from_outside(server, browser):
    assert "default-src 'none'" in server.get("/").headers["Content-Security-Policy"]
    browser.open(server.url)
    wait_until(lambda: browser.texts("#model option"))
    loaded = browser.run("return performance.getEntriesByType('resource').map((entry) => entry.name)")
    assert len(loaded) > 3 and all(url.startswith(server.url + "/") for url in loaded)
    assert browser.complaints() == []


def test_each_turn_shows_what_was_reused(serve, browser):
    server = serve(*GREEDY, "--max-tokens", 6)
    browser.open(server.url)
    browser.click("#show-settings")
    browser.type("#system", "Answer in as few words as you can.")
    browser.ask("Hello")
    browser.ask("And then?")

    messages = [{"role": "system", "content": "Answer in as few words as you can."}]
    twin, expected = serve(*GREEDY, "--max-tokens", 6), []
    for question in ("Hello", "And then?"):
        messages.append({"role": "user", "content": question})
        response = twin.post("/v1/chat/completions", {"messages": messages}).json
        messages.append(response["choices"][0]["message"])
        expected.append(response["cache"])
    assert expected[1]["reused_tokens"] > 0
    assert browser.texts(".reuse") == [
        f"{c['reused_tokens']} reused, {c['computed_tokens']} computed" for c in expected
    ]
    assert browser.texts(".reason") == [f"Why not more: {cache['reason']}" for cache in expected]
    assert re.match(r"6 tokens at [\d,.]+/s, first in \d+ ms", browser.texts(".speed")[1])
    wait_until(lambda: re.match(r"Cache [1-9][\d.]* KiB of", browser.texts("#fill-text")[0]))

    before = browser.texts(".text")
    browser.click("article:last-child .retry")
    wait_until(lambda: server.metrics()["reprise_answers_total"] == 3 and browser.texts(".reuse")[1])
    assert browser.texts(".text") == before


def test_escape_stops_the_answer(serve, browser):
    server = serve("--ignore-eos", "--context", 1_000_000)
    browser.open(server.url)
    browser.type("#message", "Hello" + ENTER)
    wait_until(lambda: browser.texts(".text")[0])
    browser.type("#message", ESCAPE)
    server.await_load(running=0, waiting=0)
    wait_until(lambda: browser.texts(".speed") == ["Stopped"])


def test_it_asks_for_the_key(serve, browser):
    browser.open(serve("--api-key", "secret", *GREEDY, "--max-tokens", 2).url)
    wait_until(lambda: "needs an API key" in browser.texts("#notice")[0])
    browser.type("#key", "secret\t")
    wait_until(lambda: browser.texts("#notice") == [""])
    browser.ask("Hello")
    assert browser.texts(".speed")[0].startswith("2 tokens")


def offered(browser):
    wait_until(lambda: browser.texts("#model option"))
    return browser.texts("#composer button:not([hidden])")


def hand_over(browser, how, name, kind, content):
    """Pastes or drops a file."""
    browser.run(
        """
        const [how, name, type, bytes] = arguments;
        const data = new DataTransfer();
        data.items.add(new File([new Uint8Array(bytes)], name, {type}));
        document.dispatchEvent(
          how === "drop" ? new DragEvent(how, {dataTransfer: data}) : new ClipboardEvent(how, {clipboardData: data}));
        """,
        how,
        name,
        kind,
        list(content),
    )


def test_media_are_offered_only_where_the_server_takes_them(server, browser):
    browser.open(server.url)
    assert offered(browser) == ["Send"]
    hand_over(browser, "drop", "cat.png", "image/png", picture(9, 9))
    assert browser.texts("#notice") == ["This server cannot take cat.png."]


def test_images_are_attached_pasted_and_dropped(serve, browser, tmp_path):
    server = serve(*GREEDY, "--max-tokens", 2, model=SMOLVLM)
    browser.open(server.url)
    assert offered(browser) == ["Attach", "Send"]
    size, question = SEEN["one"]["parts"]
    (tmp_path / "a.png").write_bytes(picture(*size))
    browser.type("#files", str(tmp_path / "a.png"))
    wait_until(lambda: len(browser.texts("#tray img")) == 1)
    hand_over(browser, "paste", "b.png", "image/png", picture(9, 9))
    wait_until(lambda: len(browser.texts("#tray img")) == 2)
    browser.click("#tray button:last-child")
    browser.ask(question)
    assert browser.texts(".reuse") == [f"0 reused, {len(SEEN['one']['tokens'])} computed"]

    hand_over(browser, "drop", "broken.png", "image/png", b"no image")
    wait_until(lambda: "broken.png cannot be read" in browser.texts("#notice")[0])
    hand_over(browser, "drop", "c.bmp", "image/bmp", (FIXTURES / "media/plain.bmp").read_bytes())
    wait_until(lambda: browser.texts("#tray img"))
    browser.ask("")
    assert len(browser.texts(".user img")) == 2 and browser.texts("#tray img, .listen:not([hidden])") == []
    assert server.metrics()["reprise_images_encoded_total"] == 2 and browser.complaints() == []


def test_a_recording_becomes_the_message(serve, browser):
    server = serve("--transcriber", WHISPER)
    browser.open(server.url)
    assert offered(browser) == ["Attach", "Record", "Send"]
    browser.run("""
        const start = MediaRecorder.prototype.start;
        MediaRecorder.prototype.start = function () { start.call(this); setTimeout(() => (window.heard = 1), 1200); };
    """)
    browser.click("#record")
    wait_until(lambda: browser.run("return window.heard"))
    browser.click("#record")
    wait_until(lambda: browser.run("return document.getElementById('message').value"))
    assert server.metrics()["reprise_transcribed_seconds_total"] > 0.5 and browser.complaints() == []


def test_a_model_that_hears_gets_the_clip_itself(serve, browser):
    server = serve(*GREEDY, "--max-tokens", 2, "--context", 512, model=OMNI)
    browser.open(server.url)
    assert offered(browser) == ["Attach", "Record", "Send"]
    ((_, (seconds, question)),) = SAID["audio"]["turns"]
    hand_over(browser, "drop", "a.wav", "audio/wav", warble(seconds))
    assert wait_until(lambda: browser.texts("#tray .clip")) == ["a.wav"]
    browser.ask(question)
    assert browser.texts(".reuse") == [f"0 reused, {len(SAID['audio']['tokens'])} computed"]
    assert browser.texts(".user .clip") == ["a.wav"] and browser.complaints() == []


def test_a_whisper_server_shows_transcripts(serve, browser):
    browser.open(serve("--weights", "stored", model=WHISPER).url)
    assert offered(browser) == ["Attach", "Record"]
    hand_over(browser, "drop", "a.wav", "audio/wav", warble(1.3))
    assert wait_until(lambda: browser.texts(".transcript")) == [HEARD["plain"]["text"]]
