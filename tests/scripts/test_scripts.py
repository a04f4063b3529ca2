import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def write(path, text, mode=0o644):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(mode)


def run_tool(name, *arguments):
    return subprocess.run([sys.executable, ROOT / "scripts/lib" / name, *arguments], capture_output=True, text=True)


@pytest.mark.parametrize(
    ("file", "include", "complaint"),
    [
        ("src/base/a.h", '"formats/json.h"', "src/base/a.h:2: base may not include formats/json.h"),
        ("src/text/jinja/a.cpp", "<engine/engine.h>", "text may not include engine/engine.h"),
        ("src/backends/cpu/a.cpp", '"backends/reference/a.h"', "backends/cpu may not include"),
        ("src/base/a.cpp", '"../engine/engine.h"', "as a path from src/"),
        ("include/reprise/a.h", '"base/error.h"', "a public header may not include base/error.h"),
        ("src/misc/a.cpp", "<vector>", "src/misc/a.cpp: is in no layer"),
    ],
)
def test_the_layer_check_catches_a_violation(tmp_path, file, include, complaint):
    write(tmp_path / file, f"// A file.\n#include {include}\n")
    result = run_tool("check_layers.py", tmp_path)
    assert result.returncode == 1
    assert complaint in result.stdout


def test_the_layer_check_allows_earlier_layers_and_public_headers(tmp_path):
    headers = ["base/error.h", "engine/engine.h", "backends/cpu/a.h", "reprise/error.h", "fmt/core.h"]
    write(tmp_path / "src/engine/a.cpp", "".join(f'#include "{header}"\n' for header in headers))
    result = run_tool("check_layers.py", tmp_path)
    assert (result.returncode, result.stdout) == (0, "")


def test_the_summary_counts_skips_by_reason(tmp_path):
    write(
        tmp_path / "CTestTestfile.cmake",
        r"""
        add_test(passes true)
        add_test(fails false)
        add_test(unbuilt ./missing)
        add_test(python printf "SKIPPED [3] test_a.py:7: no model\n")
        foreach(name a b)
          add_test(${name} printf "a.cpp:1: Skipped\nthis CPU lacks AVX-512 VNNI\n[  SKIPPED ]\n")
          set_tests_properties(${name} PROPERTIES SKIP_REGULAR_EXPRESSION "  SKIPPED ")
        endforeach()
        """,
    )
    subprocess.run(["ctest", "--output-junit", "results.xml"], cwd=tmp_path, capture_output=True)
    assert run_tool("summarize_tests.py", "title", tmp_path / "results.xml").stdout.splitlines() == [
        "Skipped 3: no model",
        "Skipped 2: this CPU lacks AVX-512 VNNI",
        "Instruction sets that this run could not test: AVX-512 VNNI",
        "title: 2 passed, 2 failed, 5 skipped",
    ]


@pytest.fixture
def run_script(tmp_path):
    """scripts/run in a project whose command echoes what it gets, on a mock system that lacks ccache."""
    project, tools = tmp_path / "a clone", tmp_path / "tools"
    shutil.copytree(ROOT / "scripts", project / "scripts")
    shutil.copy(ROOT / "CMakePresets.json", project)
    write(project / "command", '#!/bin/sh\npwd\nprintf "[%s]" "$@"\ncat\nexit 7\n', 0o755)
    write(
        project / "CMakeLists.txt",
        """
        cmake_minimum_required(VERSION 3.22)
        project(mock NONE)
        add_custom_command(OUTPUT bin/reprise COMMAND cp ${PROJECT_SOURCE_DIR}/command bin/reprise VERBATIM)
        add_custom_target(command DEPENDS bin/reprise)
        set(REPRISE_BUILD_TESTS ${REPRISE_BUILD_TESTS} ${CMAKE_BUILD_TYPE})
        """,
    )
    listing = 'for name; do [ "$name" = ccache ] && [ ! -f "$0.installed" ] || echo "installed $name"; done'
    write(tools / "dpkg-query", f"#!/bin/sh\n{listing}\n", 0o755)
    write(tools / "apt-get", f'#!/bin/sh\ncat\necho "apt-get $*"\ntouch "{tools}/dpkg-query.installed"\n', 0o755)
    write(tools / "sudo", '#!/bin/sh\nexec "$@"\n', 0o755)
    environment = {**os.environ, "PATH": f"{tools}:{os.environ['PATH']}"}

    def run(*arguments):
        command = [project / "scripts/run", *arguments]
        return subprocess.run(command, cwd=tools, env=environment, input="piped", capture_output=True, text=True)

    return run


def test_run_sets_up_on_stderr_and_hands_over(run_script, tmp_path):
    result = run_script("Why * ?", "--raw")
    assert result.stdout == f"{tmp_path / 'tools'}\n[run][Why * ?][--raw]piped"
    assert result.returncode == 7
    assert "Installing with apt-get: ccache\n" in result.stderr
    assert "install --no-install-recommends ccache\n" in result.stderr


def test_run_is_silent_once_built(run_script):
    run_script()
    result = run_script()
    assert (result.returncode, result.stderr) == (7, "")
