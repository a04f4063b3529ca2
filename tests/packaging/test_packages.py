"""The packages, each built here and then installed and run where the checkout plays no part."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from other_programs import only_in_full
from outside import BUILD, CHAT, ROOT, assert_answers, assert_loads_its_own_onnx_runtime, require, run

pytestmark = only_in_full

PROGRAM = """\
import reprise

with reprise.Runtime("model", weights="stored", kv="f32") as runtime:
    print(runtime.generate("Why is the sky blue?", system="Be brief.", temperature=0, max_tokens=8).token_ids)
"""


@pytest.fixture
def pip(tmp_path, monkeypatch):
    """That of a new environment. Its builds share the compiler's cache with this one."""
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setenv("CCACHE_BASEDIR", str(tmp_path))
    monkeypatch.setenv("CCACHE_NOHASHDIR", "1")
    # Python's own settings would call it g++, which the cache takes for another compiler.
    monkeypatch.setenv("CXX", os.environ.get("CXX", "c++"))
    run(sys.executable, "-m", "venv", "env")
    yield ["env/bin/pip", "--no-cache-dir"]
    shutil.rmtree("env")


def assert_package_works():
    assert run("env/bin/python", "-c", PROGRAM) == f"{CHAT['ids']}\n"
    assert_answers("env/bin/reprise")
    assert_loads_its_own_onnx_runtime("env/bin/reprise")
    Path("typed.py").write_text(PROGRAM + 'runtime.generate("Hi", temperature="hot")  # type: ignore[arg-type]\n')
    run(sys.executable, "-m", "mypy", "--strict", "--python-executable", "env/bin/python", "typed.py")


def test_the_wheel(pip):
    run(*pip, "wheel", ROOT, "--wheel-dir", "dist", env={**os.environ, "CCACHE_BASEDIR": str(ROOT)})
    shutil.rmtree(ROOT / "build-wheel")
    run(*pip, "install", "--no-index", *Path("dist").glob("reprise-*.whl"))
    assert_package_works()


def test_pip_from_git(pip):
    run(*pip, "install", f"git+file://{ROOT}")
    assert_package_works()


def test_the_debian_package_in_a_fresh_root():
    if os.geteuid() != 0:
        pytest.skip("debootstrap needs root")
    run("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", "dist")
    (package,) = Path("dist").glob("reprise_*.deb")
    release = run("sh", "-c", ". /etc/os-release; echo $VERSION_CODENAME").strip()
    sources = run("apt-get", "indextargets", "--format", "$(REPO_URI)", f"Release: {release}").split()
    # Its mounts then end with it.
    apart = ["unshare", "--mount", "--pid", "--fork"]
    try:
        run(*apart, require("debootstrap"), "--variant=minbase", release, "root", *sources[:1])
        shutil.copy(package, "root")
        shutil.copytree("model", "root/model")
        inside = [*apart, "--mount-proc=root/proc", "chroot", "root"]
        install = ["apt-get", "install", "-y", "--no-install-recommends", f"/{package.name}"]
        run(*inside, "env", "DEBIAN_FRONTEND=noninteractive", *install)
        assert_answers(*inside, "reprise")
        assert Path("root/usr/lib/systemd/system/reprise.service").exists()
    finally:
        shutil.rmtree("root", ignore_errors=True)
