"""The README's examples, each as it stands there, on the models that it names."""

import json
import re
import shlex
import shutil
import subprocess
import sys
import urllib.request
import wave
from pathlib import Path

import pytest
from driver import FIXTURES, PROGRAM, ROOT, finish, read_responses, reprise, start

README = (ROOT / "README.md").read_text()
EXAMPLES = [shlex.split(line, comments=True)[1:] for line in re.findall(r"^build/bin/reprise .*", README, re.MULTILINE)]
CAPITAL = "What is the capital of France?"
pytestmark = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="ffmpeg is not installed")


@pytest.fixture(scope="module", autouse=True)
def download():
    """Runs before the sandbox goes offline."""
    named = [words[words.index("-m") + 1] for words in EXAMPLES if "-m" in words]
    for arguments in [[], [ROOT / "examples/voice.json"], *([name] for name in named)]:
        fetched = subprocess.run([PROGRAM, "pull", *arguments], capture_output=True, text=True)
        if fetched.returncode != 0:
            pytest.skip(f"cannot get the README's models: {fetched.stderr.strip()}")


def ffmpeg(*arguments):
    subprocess.run(["ffmpeg", "-loglevel", "error", *arguments], check=True, stdin=subprocess.DEVNULL)


def chat(words):
    assert "Paris" in reprise(*words, "--temperature", 0, stdin=f"{CAPITAL}\n").out


def serve(words):
    server = start(*words, "--port", 0)  # since the usual one may be taken
    url = next(line for line in server.stderr if line.startswith(b"Listening on")).split()[-1].decode()
    client = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    body = json.dumps({"messages": [{"role": "user", "content": CAPITAL}], "max_tokens": 20, "temperature": 0})
    for path in ("chat/completions", "messages"):
        request = urllib.request.Request(f"{url}/v1/{path}", body.encode(), {"Content-Type": "application/json"})
        assert b"Paris" in client.open(request).read()
    assert client.open(url).headers.get_content_type() == "text/html"
    server.terminate()
    finish(server, 0)


def story(words):
    assert len(reprise(*words, "--seed", 1, "--max-tokens", 40).out.split()) > 10


def batch(words):
    manual = (ROOT / "docs/batch.md").read_text()
    Path("requests.json").write_text(re.search(r"```json\n(.*?)```", manual, re.DOTALL)[1])
    for source in ("none", "disk"):
        reprise(*words)
        prime, _ = read_responses("responses.json")
        assert "prime" in prime["output_text"] and prime["cache"]["source"] == source


def photo(words):
    outside = "'255*gt(hypot(X-192,Y-192),120)'"
    ffmpeg("-f", "lavfi", "-i", f"color=size=384x384,geq=r=255:g={outside}:b={outside}", "-frames:v", "1", "photo.jpg")
    answer = reprise(*words, "--temperature", 0, "--max-tokens", 60).out
    assert {"red", "circle"} <= set(re.findall(r"\w+", answer.lower()))


def talk(words):
    ffmpeg("-i", FIXTURES / "speech/story.opus", "talk.mp3")
    assert "left the station" in reprise(*words).out


def voice(words):
    Path("examples").symlink_to(ROOT / "examples")
    ffmpeg("-i", FIXTURES / "speech/question.opus", "question.wav")
    # In transformers too, this Whisper hears the clip as "What is the capital on friends?"
    assert "capital" in reprise(*words, "--temperature", 0).out
    with wave.open("answer.wav") as sound:
        assert sound.getnframes() > sound.getframerate()


# In the README's order, so that an example without a check fails. Only flags that bound or seed an answer are added.
CHECKS = [chat, serve, story, batch, photo, talk, voice]


@pytest.mark.parametrize("example", list(zip(CHECKS, EXAMPLES, strict=True)), ids=lambda pair: pair[0].__name__)
def test_a_command(example):
    check, words = example
    check(words)


def test_the_python_line():
    pytest.importorskip("reprise", reason="the Python package is not built")
    line = re.search(r"`(reprise\.Runtime\(.*?)`", README)[1]
    code = f"import reprise; model = 'HuggingFaceTB/SmolLM2-135M-Instruct'; print({line})"
    assert subprocess.check_output([sys.executable, "-B", "-c", code]).strip()
