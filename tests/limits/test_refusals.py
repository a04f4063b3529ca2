"""Runs the table of bench/limits.py without its clock."""

import os
from pathlib import Path

import pytest
from limits import CASES
from limits_trials import Trials
from programs import ROOT


@pytest.fixture(scope="module")
def trials():
    with Trials(Path(os.environ.get("REPRISE_BIN", ROOT / "build/bin/reprise")).resolve()) as trials:
        yield trials


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.past)
def test_input_past_a_limit_is_refused_by_name_under_a_memory_cap(trials, case):
    assert trials.attempt(case).fault == ""
