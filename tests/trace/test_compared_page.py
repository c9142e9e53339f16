"""The page of `--compare`, in a real Chromium."""

import re

import pytest
from playwright.sync_api import expect

from tiletools.cli import main

FIRST = "ProducerConsumerWarpSpecialized"


@pytest.fixture(scope="module")
def compared(operators, tmp_path_factory):
    folder = tmp_path_factory.mktemp("compared")
    words = [operators / "matmul.py", "--call", "build_matmul(64, 64, 64, 64, 64, 32, 2)", "--trace-dir", folder]
    assert main(["trace", *map(str, words), "--compare", "sm_80", "sm_90a"]) == 0
    return folder / "matmul.compare" / "report.html"


def test_it_opens_with_the_passes_lined_up_and_the_verdict_at_the_first_difference(visit, compared):
    page = visit(compared)
    expect(page.locator("#verdict")).to_have_text(f"First difference: {FIRST}. The CUDA differs.")
    expect(page.locator("#steps .heads > *")).to_have_text(["− sm_80", "+ sm_90a"])
    expect(page.locator("#steps .first.current")).to_contain_text(re.compile(rf"{FIRST}not run\+\d+ −\d+first diff"))
    expect(page.locator("#steps .first")).to_be_in_viewport()
    expect(page.locator('#steps a[title="PipelinePlanning"] .counts')).to_have_text(["+1 −1", "no change"])
    expect(page.locator("#diff .added", has_text="T.tma_copy")).to_have_count(2)


def test_one_click_gives_the_diff_between_the_sides_at_any_pass(visit, compared):
    page = visit(compared)
    page.click('#steps a[title="BindTarget"]')
    expect(page.locator("#facts")).to_have_text("no difference")
    page.check("#whole")
    page.uncheck("#loose")
    expect(page.locator("#diff .word")).to_have_text(["sm_80", "sm_90a"])
    page.click('#steps a[title="codegen"]')
    heads = [re.compile(rf"{arch}: after \d+ codegen") for arch in ("sm_80", "sm_90a")]
    expect(page.locator("#columns > *")).to_have_text(heads)
    assert page.locator("#diff .removed", has_text="cp_async").count()
    assert page.locator("#diff .added", has_text="tma_load").count()
    page.select_option("#code-side", "0")
    shown = page.inner_text("body")
    assert visit(compared, page.evaluate("location.hash")).inner_text("body") == shown
    expect(page.locator("#cuda")).to_contain_text("cp_async")


def test_switching_sides_keeps_the_pass_even_past_a_side_that_lacks_it(visit, compared):
    page = visit(compared, "#pass=LowerTileOp")
    for switch in (lambda: page.click("#left-side"), lambda: page.select_option("#kernel", "1")):
        switch()
        expect(page.locator("#step")).to_have_text(re.compile(r"\d+ LowerTileOp"))
    page.click("#both-sides")
    expect(page.locator("#step")).to_have_text("LowerTileOp")
    page.click("#verdict a")
    page.keyboard.press("b")
    expect(page.locator("#left-side")).to_have_attribute("aria-pressed", "true")
    page.keyboard.press("b")
    expect(page.locator("#step")).to_have_text(re.compile(rf"\d+ {FIRST}"))


def test_a_line_is_followed_on_both_sides(visit, compared, operators, line_of):
    page = visit(compared, f"#pass=codegen&line={line_of(operators / 'matmul.py', 'T.copy(A[')}")
    expect(page.locator("#touched")).to_contain_text(re.compile(f"{FIRST}.*InjectSoftwarePipeline"))
    assert page.locator("#diff .removed.selected").count() and page.locator("#diff .added.selected").count()


def test_saved_traces_that_agree_a_side_that_fails_and_a_kernel_that_one_lacks(visit, tiletools, saved, tmp_path):
    lines = saved.read_text().splitlines(keepends=True)
    end = next(place for place, line in enumerate(lines) if '"name":"ThreadSync"' in line)
    (tmp_path / "cut.jsonl").write_text("".join(lines[: end + 1]))
    (tmp_path / "copy.jsonl").write_text("".join(lines))
    tiletools("trace", saved, "copy.jsonl", "--kernel", "reverse", "-o", "same.html")
    page = visit("same.html")
    expect(page.locator("#verdict")).to_contain_text("No real difference in")
    expect(page.locator("#file")).to_be_hidden()  # the sides have one text, and share its lines
    tiletools("trace", saved, "cut.jsonl", "-o", "cut.html")
    page = visit("cut.html", "#kernel=0&sides=both")
    expect(page.locator("#verdict")).to_contain_text("ThreadSync, which fails on the + side alone")
    expect(page.locator("#failure-head")).to_have_text("+ cut.jsonl: The trace ends inside ThreadSync")
    page.select_option("#kernel", "1")
    expect(page.locator("#verdict")).to_have_text("Only the − side has this kernel.")
