import os
import shutil
from pathlib import Path

import pytest
from outside import BUILD, ROOT, run


@pytest.fixture(autouse=True)
def outside_the_checkout(tmp_path, monkeypatch):
    """Each test runs in a folder that holds only a tiny model."""
    shutil.copytree(ROOT / "tests/fixtures/models/llama", tmp_path / "model")
    monkeypatch.setenv("REPRISE_WEIGHT_CACHE", "off")
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def prefix(tmp_path_factory) -> Path:
    """An installation that has been moved since."""
    folder = tmp_path_factory.mktemp("installed")
    run("cmake", "--install", BUILD, "--prefix", folder / "first")
    yield (folder / "first").rename(folder / "moved")
    shutil.rmtree(folder)


@pytest.fixture
def on_path(prefix, monkeypatch):
    monkeypatch.setenv("PATH", f"{prefix}/bin:{os.environ['PATH']}")
