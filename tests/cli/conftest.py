import os
from pathlib import Path

import pytest
from driver import STARTED


@pytest.fixture(scope="session")
def cache_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(autouse=True)
def sandbox(tmp_path, cache_folder, monkeypatch):
    """Each test runs in an empty folder, offline, and shares nothing with the user but the hub's cache."""
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    monkeypatch.setenv("HF_HOME", os.environ.get("HF_HOME") or str(user_cache / "huggingface"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache_folder))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("REPRISE_LOG", raising=False)
    monkeypatch.chdir(tmp_path)
    yield
    while STARTED:
        process = STARTED.pop()
        process.kill()
        process.wait()
