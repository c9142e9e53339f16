"""Who is right, where a GPU and the simulator disagree."""

from dataclasses import replace

import pytest

from tiletools.check.cells import Cell, Column, Status
from tiletools.check.simulation import reconciled
from tiletools.core.model.arch import find_arch
from tiletools.core.model.failure import Failure, Stage
from tiletools.core.model.finding import Fault, Finding

ARCH, WRONG = find_arch("sm_90a"), Failure(Stage.RUN, "mismatch", "AssertionError", "not close")


@pytest.mark.parametrize(
    ("kind", "real", "checks", "verdict", "words"),
    [
        (Fault.MISMATCH, WRONG, False, "mismatch", None),
        (Fault.MISMATCH, None, True, None, "it passes on the H100, but the simulator finds: something"),
        (Fault.MISMATCH, None, None, "mismatch", None),
        (Fault.DEADLOCK, None, None, None, "it passes on the H100, but the simulator finds: something"),
        (Fault.RACE, None, True, "race", "the script passes on the H100, which has won the race this time"),
        (
            Fault.UNINITIALISED,
            None,
            True,
            "uninitialised",
            "the script passes on the H100, by luck with what the memory held",
        ),
        (None, WRONG, False, "AssertionError", "it fails on the H100, and the simulator finds nothing"),
    ],
)
def test_the_gpu_is_right_about_what_it_can_see(kind, real, checks, verdict, words):
    cell = Cell("f", ARCH, Status.SIMULATED, failure=kind and Finding(kind, "something", None).as_failure())
    ran = replace(cell, status=Status.RAN, ran_on="H100", failure=real, checks_passed=checks)
    both = reconciled(Column(ARCH, (cell,), None, is_clean=not kind), Column(ARCH, (ran,), None))
    assert (both.failure and both.failure.name, both.disagreement) == (verdict, words)
    assert both.seen_on == ("H100" if kind and real else None)
