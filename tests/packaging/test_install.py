"""What `cmake --install` gives."""

import configparser
import os
import re
import shlex
import shutil
import subprocess
import urllib.request

import pytest
from outside import ROOT, assert_answers, assert_loads_its_own_onnx_runtime, require, run


def test_the_command_runs(prefix):
    assert_answers(prefix / "bin/reprise")
    assert_loads_its_own_onnx_runtime(prefix / "bin/reprise")


def test_a_cmake_project_finds_the_library_and_runs(prefix):
    shutil.copytree(ROOT / "tests/packaging/consumer", "source")
    for example in ("ask.cpp", "own_stage.cpp"):
        shutil.copy(ROOT / "examples" / example, "source")
    run("cmake", "-S", "source", "-B", "built", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", "built")
    assert re.search(r"\[[1-9]\d* tokens\]", run("built/ask", "Hello", "model"))
    assert '{"changed":' in run("built/own_stage", "Hello", "model")
    failed = subprocess.run(["built/ask", "Hello", "/no/such/model"], capture_output=True, text=True)
    assert failed.returncode == 1 and failed.stderr.startswith("error: ")


def test_the_unit_is_valid_and_its_command_serves_until_stopped(prefix, on_path, tmp_path):
    text = (prefix / "lib/systemd/system/reprise.service").read_text()
    unit = configparser.ConfigParser(interpolation=None)
    unit.read_string(text.replace("%S", str(tmp_path)).replace("%C", str(tmp_path)))
    env = dict(entry.split("=") for entry in shlex.split(unit["Service"]["Environment"]))
    env |= {"PATH": os.environ["PATH"], "REPRISE_FLAGS": "-m model --port 0"}
    command = ["sh", "-c", f"exec {unit['Service']['ExecStart']}"]
    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = next(line for line in server.stderr if line.startswith("Listening on")).split()[-1]
            assert urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{url}/health").status == 200
        finally:
            server.terminate()
    assert server.returncode == 0

    # systemd looks for a bare name only under /usr.
    (tmp_path / "reprise.service").write_text(text.replace("ExecStart=", f"ExecStart={prefix}/bin/"))
    checked = subprocess.run([require("systemd-analyze"), "verify", tmp_path / "reprise.service"], capture_output=True)
    assert checked.returncode == 0 and b"reprise.service" not in checked.stderr


def offers(line):
    return {row.split("\t")[0] for row in run("reprise-complete", *line.split(" ")).splitlines()}


def test_every_flag_of_every_command_is_offered(on_path):
    commands, seen = ["reprise"], []
    while commands:
        seen.append(command := commands.pop())
        commands += [f"{command} {name}" for name in offers(f"{command} ")]
        usage = run(*command.split(), "--help")
        listed = {name for row in re.findall(r"^  (-\S+)", usage, re.MULTILINE) for name in row.split(",")}
        assert offers(f"{command} -") == {name for name in listed if name.startswith("-")}
    assert {"reprise serve", "reprise pipeline run", "reprise cache warm"} <= set(seen)


def bash(prefix, line):
    script = 'source "$1"; shift; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _reprise; echo "${COMPREPLY[@]}"'
    return run("bash", "-c", script, "bash", prefix / "share/bash-completion/completions/reprise", *line.split(" "))


def zsh(prefix, line):
    script = """
        _describe() { local -a all=(${(P)2}); print -- ${all%%:*} }
        words=("${(@)argv[2,-1]}") CURRENT=$(($# - 1)) PREFIX=${argv[-1]} fpath=($1)
        autoload _reprise; _reprise"""
    return run(require("zsh"), "-fc", script, "zsh", prefix / "share/zsh/vendor-completions", *line.split(" "))


def fish(prefix, line):
    script = "source $argv[1]; complete -C $argv[2] | cut -f1"
    return run(require("fish"), "-Nc", script, prefix / "share/fish/vendor_completions.d/reprise.fish", line)


@pytest.mark.parametrize("shell", [bash, zsh, fish])
def test_a_shell_completes_commands_flags_and_choices(prefix, on_path, shell):
    for line, expected in {
        "reprise pi": "pipeline",
        "reprise cache ": "clear list warm",
        "reprise pipeline run --out-": "--out-audio --out-video",
        "reprise run --no-graphs --kv ": "f16 f32 q8",
        "reprise serve --page-size 1": "128 16",
        "reprise run --draft n": "ngram none",
        "reprise run -m nothing": "",
    }.items():
        assert sorted(shell(prefix, line).split()) == expected.split(), line
