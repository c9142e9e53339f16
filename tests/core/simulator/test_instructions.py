"""The `ptx` level gives what a GPU gives, instruction by instruction. benchmarks/probes has the kernels."""

import json
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]


@pytest.fixture(autouse=True)
def _probes(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")


def test_each_form_gives_the_bits_that_an_h100_has_given():
    from probes import all_probes
    from probes.machines import on_simulator
    from probes.probe import digest

    recorded, probes = json.loads((ROOT / "fixtures/simulated/h100_instructions.json").read_text()), all_probes()
    ours = {name: digest(on_simulator(probes[name], recorded["arch"])) for name in recorded["digests"]}
    assert ours == recorded["digests"]


@pytest.mark.gpu
def test_each_form_agrees_with_the_gpu_that_is_present(python):
    done = python(ROOT / "benchmarks" / "simulate_instructions.py")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "agree bit for bit" in done.stdout
