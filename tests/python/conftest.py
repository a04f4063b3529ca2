import os
from pathlib import Path

import pytest
import reprise
from tiny import EXACT, LLAMA


@pytest.fixture(scope="session", autouse=True)
def sandbox(tmp_path_factory):
    """The tests share nothing with the user but the hub's cache."""
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    os.environ.setdefault("HF_HOME", str(user_cache / "huggingface"))
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def runtime():
    with reprise.Runtime(LLAMA, **EXACT) as loaded:
        yield loaded
