"""What users of TileLang's IKET tool rely on. Nothing is launched."""

import subprocess

import pytest

from tiletools import timeline

pytestmark = pytest.mark.filterwarnings("ignore:no NVIDIA GPU", "ignore:no kernel with marks")

STAMPED = """
    import tilelang.language as T
    from tiletools import timeline as iket

    def build():
        @T.prim_func
        def stamped(X: T.Tensor((32,), "float32")):
            with T.Kernel(4, threads=32) as block:
                iket.mark("block", payload=iket.payload(block + 77, dtype="int"))
                with iket.range("work", payload=iket.payload(X[0], "Float")):
                    X[block] = 1
                iket.mark("done")
        return stamped
"""


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TL_IKET_OUTPUT_DIR", "")


@pytest.fixture
def build(load, write):
    return load(write(STAMPED)).build


def test_enable_and_disable_nest_and_payloads_can_be_turned_off(build, cuda):
    timeline.enable()
    timeline.enable()
    timeline.disable()
    try:
        seen = [timeline.is_enabled(), cuda(build(), "sm_80")]
        timeline.disable_runtime_payloads()
        seen += [timeline.runtime_payloads_enabled(), cuda(build(), "sm_80")]
    finally:
        timeline.enable_runtime_payloads()
        timeline.disable()
    enabled, whole, payloads, bare = seen
    assert (enabled, payloads, timeline.is_enabled()) == (True, False, False)
    assert ["TT_START(" in each for each in (whole, bare, cuda(build(), "sm_80"))] == [True, True, False]
    assert ("+ 77" in whole, "+ 77" in bare) == (True, False)


def test_a_session_puts_its_settings_back_unless_it_is_left_on(tmp_path):
    def settings():
        return timeline.is_enabled(), timeline.output_dir(), timeline.runtime_payloads_enabled()

    with pytest.raises(KeyError), timeline.session(output_dir="out", runtime_payloads=False):
        with timeline.session() as inner:
            assert settings() == (True, tmp_path / "out", False) and inner.output_dir == tmp_path / "out"
        raise KeyError
    assert settings() == (False, None, True)
    with timeline.session(disable_on_exit=False) as left_on:
        timeline.set_output_dir("later")
    assert timeline.is_enabled()
    timeline.disable()
    assert (settings(), left_on.output_dir) == ((False, tmp_path / "later", True), tmp_path / "later")


def test_the_table_of_events(build):
    with timeline.session():
        build()
    rows = [(row["name"], row["kind"], row["payload_type"], row["line"]) for row in timeline.event_table()]
    assert rows == [("block", "mark", "int32", 8), ("work", "range", "float32", 9), ("done", "mark", "NoPayload", 11)]
    with timeline.session(reset_events=False):
        assert len(timeline.event_table()) == 3
    timeline.reset()
    assert timeline.event_table() == []


def test_the_helpers_for_paths(tmp_path, write):
    assert (timeline.output_dir(), timeline.trace_files()) == (None, [])
    assert timeline.output_path("kernel.cu") == tmp_path / "tiletools-timeline" / "kernel.cu"
    assert timeline.set_output_dir("my traces") == timeline.output_dir() == tmp_path / "my traces"
    small, large = write("{}", "my traces/a.trace.json"), write("{    }", "my traces/b.trace.json")
    assert (timeline.trace_files(), timeline.trace_files(directory="other")) == ([large, small], [])
    command = timeline.profile_command(["printenv", "TL_IKET_OUTPUT_DIR"], directory="it's here")
    assert subprocess.check_output(command, shell=True, text=True) == f"{tmp_path}/it's here\n"
