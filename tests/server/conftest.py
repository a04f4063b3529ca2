import os
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest
from browser import Browser
from scripted_model import CONTEXT, PAGE, write_scripted_model
from serving import PROGRAM, REAL_MODEL, Server


@pytest.fixture(scope="session", autouse=True)
def sandbox(tmp_path_factory):
    """The tests share nothing with the user but the hub's cache, and reach their servers through no proxy."""
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", os.environ.get("HF_HOME") or str(user_cache / "huggingface"))
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        for name in ("no_proxy", "NO_PROXY"):
            patch.setenv(name, ",".join(filter(None, ["127.0.0.1,localhost", os.environ.get(name)])))
        for name in ("REPRISE_LOG", "REPRISE_API_KEY"):
            patch.delenv(name, raising=False)
        yield


def starter():
    with ExitStack() as stack:

        def start(*flags, **options):
            server = Server(*flags, **options)
            stack.callback(server.close)
            return server

        yield start


@pytest.fixture
def serve():
    """serve(*flags, model="llama") starts a Server that ends with the test."""
    yield from starter()


@pytest.fixture(scope="module")
def serve_module():
    """The same, for the fixtures of a whole file."""
    yield from starter()


@pytest.fixture(scope="module")
def server(serve_module):
    return serve_module()


@pytest.fixture(scope="module")
def scripted(serve_module, tmp_path_factory):
    model = write_scripted_model(tmp_path_factory.mktemp("scripted"))
    return serve_module("--weights", "stored", "--page-size", PAGE, "--context", CONTEXT, model=model)


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromedriver"):
        pytest.skip("chromedriver is not installed")
    browser = Browser()
    yield browser
    browser.close()


@pytest.fixture(scope="session")
def real_model():
    fetched = subprocess.run([PROGRAM, "tokenize", "-m", REAL_MODEL], input="", capture_output=True, text=True)
    if fetched.returncode != 0:
        pytest.skip(f"cannot get {REAL_MODEL}: {fetched.stderr.strip()}")
    return REAL_MODEL
