"""The page, in a real Chromium."""

import re

import pytest
from playwright.sync_api import expect

from tiletools.trace.file_format import read_record
from tiletools.trace.page import framed, render_page


@pytest.fixture
def view(visit, saved, tmp_path):
    """Opens the stored trace, or other events."""

    def view(link="", events=None):
        (tmp_path / "page.html").write_text(render_page(events or read_record(saved).events))
        return visit(tmp_path / "page.html", link)

    return view


def press(page, keys):
    for key in keys.split():
        page.keyboard.press(key)


def test_it_opens_at_the_failing_pass_with_the_line_marked(view):
    page = view()
    expect(page.locator("#step")).to_contain_text("LayoutInference")
    expect(page.locator("#failure-head")).to_contain_text("reverse.py:33: SIGFPE in pass LayoutInference")
    expect(page.locator("#source .failed")).to_contain_text("T.copy(A[:, 64:64], tail)")
    expect(page.locator("#source .failed")).to_be_in_viewport()
    page.select_option("#kernel", "0")
    expect(page.locator("#failure")).to_be_hidden()


def test_a_source_line_is_followed_through_the_passes_into_the_cuda(view):
    page = view("#kernel=0")
    page.click('#source [data-origin="reverse.py:16"]')
    expect(page.locator("#cuda .selected").first).to_contain_text("__syncthreads")
    page.click('#touched a:text("ThreadSync")')
    expect(page.locator("#diff .added.selected")).to_contain_text("tvm_storage_sync")
    page.reload()  # the address is a link to this view
    expect(page.locator("#diff .added.selected")).to_contain_text("tvm_storage_sync")


def test_its_diffs_count_what_the_terminal_counts_and_mark_words(view, read_trace, saved):
    page = view("#kernel=0&pass=FlattenBuffer")
    counted = page.evaluate(
        "trace.kernels[0].steps.map((step) => [step.edits.added.length, step.edits.removed.length])"
    )
    steps = read_trace(saved).kernels[0].steps
    assert counted == [[len(step.added), len(step.removed)] if step.rewrites else [0, 0] for step in steps]
    assert page.locator("#diff .word").count() and page.locator("#diff .number").count()


def test_search_keys_folding_and_any_pass_against_any_other(view):
    page = view("#kernel=0&pass=BindTarget")
    page.keyboard.press("j")
    expect(page.locator("#step")).to_contain_text("MaterializeKernelLaunch")
    expect(page.locator('#steps a[title="VerifyMemory"]')).to_have_count(0)
    page.keyboard.press("a")
    expect(page.locator('#steps a[title="VerifyMemory"]')).to_have_count(1)
    page.keyboard.press("/")
    page.keyboard.type("storage_sync\n")
    expect(page.locator("#step")).to_contain_text("ThreadSync")
    page.select_option("#against", "input")
    expect(page.locator("#diff .removed", has_text="T.parallel")).to_have_count(2)


def test_dark_mode_follows_the_system_and_the_key(view):
    page = view()
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(21, 24, 30)")
    page.keyboard.press("t")
    expect(page.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")


def test_a_page_that_just_ends_names_the_running_pass(view, saved):
    events = read_record(saved).events
    end = next(place for place, event in enumerate(events) if event.get("name") == "ThreadSync")
    expect(view(events=events[: end + 1]).locator("#failure-head")).to_have_text("The trace ends inside ThreadSync")


def test_a_scripts_text_stays_text(view, saved):
    markup = "</script><img src=x><!--"
    keys = ("text", "message", "label", "script")
    events = [
        {**event, **{key: markup + event[key] for key in keys if key in event}} for event in read_record(saved).events
    ]
    page = view(events=events)
    for place in ("#script", "#kernel", "#failure-message", "#source", "#diff"):
        expect(page.locator(place)).to_contain_text(markup)
    expect(page.locator("img")).to_have_count(0)


def test_a_frontend_failure_shows_its_line_and_no_other_kernel(view, tiletools, script, tmp_path):
    tiletools("trace", script("tilelang.compile(make())\nmake(128, None)"))
    page = view(events=read_record(tmp_path / "tmp/lower_trace_dir/script/trace.jsonl").events)
    expect(page.locator("#source .failed")).to_contain_text("1000 * step")
    expect(page.locator("#diff-pane")).to_be_hidden()
    page.select_option("#kernel", "0")
    expect(page.locator("#cuda")).to_contain_text("__global__")


@pytest.mark.parametrize(("first", "second"), [("BindTarget", "FlattenBuffer"), ("FlattenBuffer", "BindTarget")])
def test_of_two_passes_the_earlier_is_on_the_left_and_each_heads_its_column(view, first, second):
    page = view(f"#kernel=0&pass={first}")
    expect(page.locator("#columns > *")).to_have_text(
        [re.compile(rf"{each} \d+ {first}") for each in ("before", "after")]
    )
    page.click(f'#steps a[title="{second}"]', modifiers=["Shift"])
    expect(page.locator("#columns > *")).to_contain_text(["BindTarget", "FlattenBuffer"])
    expect(page.locator("#diff .removed", has_text="T.parallel")).to_have_count(2)
    expect(page.locator("#diff .added", has_text="T.parallel")).to_have_count(0)


def test_a_pass_inside_another_is_the_earlier_of_the_two(view):
    page = view("#kernel=0&pass=SplitHostDevice&against=ConvertSSA")
    expect(page.locator("#columns > *")).to_contain_text(["ConvertSSA", "SplitHostDevice"])


def test_back_and_forward_go_through_passes_and_lines_but_not_through_options(view):
    page = view("#kernel=0&pass=BindTarget")
    for name in ("LayoutInference", "LowerTileOp", "FlattenBuffer"):
        page.click(f'#steps a[title="{name}"]')
    page.click('#source [data-origin="reverse.py:14"]')
    press(page, "e / s y n c")
    page.go_back()
    expect(page.locator("#selection")).to_be_hidden()
    expect(page.locator("#step")).to_contain_text("FlattenBuffer")
    for name in ("LowerTileOp", "LayoutInference", "BindTarget"):
        page.go_back()
        expect(page.locator("#step")).to_contain_text(name)
    page.go_forward()
    expect(page.locator("#step")).to_contain_text("LayoutInference")


def test_a_copied_address_shows_the_same_page(view):
    page = view("#kernel=0&pass=FlattenBuffer")
    page.click('#source [data-origin="reverse.py:14"]')
    page.select_option("#against", "input")
    page.fill("#find", "staged[")
    for option in ("#loose", "#whole", "#only", "#all"):
        page.check(option)
    shown = page.inner_text("body")
    page = view(page.evaluate("location.hash"))
    assert page.inner_text("body") == shown
    assert (page.locator("input:checked").count(), page.input_value("#find")) == (4, "staged[")


def test_an_address_names_passes_and_lines_as_the_command_line_does(view, read_trace, saved):
    second = [step.index for step in read_trace(saved).kernels[0].steps if step.name == "Simplify"][1]
    for name in ("Simplify#2", "tl.simplify%232", second):
        expect(view(f"#kernel=reverse&pass={name}").locator("#step")).to_have_text(f"{second} Simplify")
    page = view("#pass=ThreadSync&line=16")  # the kernel that fails has neither
    expect(page.locator("#diff .added.selected")).to_contain_text("tvm_storage_sync")
    expect(page.locator("#notice")).to_be_hidden()
    expect(view("#pass=Simplify#40&line=other.py:3").locator("#notice")).to_contain_text(
        "line=other.py:3 or pass=Simplify#40"
    )


def test_the_name_of_a_pass_is_found_and_is_no_change(view):
    page = view("#kernel=0")
    page.fill("#find", "FlattenBuffer")
    expect(page.locator("#found")).to_have_text("names 1 step")
    expect(page.locator("#steps .marked")).to_have_count(0)
    page.keyboard.press("Enter")
    expect(page.locator("#steps .current .hit")).to_have_text("FlattenBuffer")
    page.fill("#find", "storage_sync")
    expect(page.locator("#found")).to_have_text("changed by 1 step")


def test_keys_alone_select_a_line_in_each_pane(view):
    page = view("#kernel=0&pass=ThreadSync")
    press(page, "s Home" + " ArrowDown" * 15 + " Enter")
    expect(page.locator("#selected")).to_contain_text("reverse.py:16")
    press(page, "c Enter")  # the cursor comes to the selected line
    expect(page.locator("#selection")).to_be_hidden()
    press(page, "d Home Enter ArrowDown ArrowLeft Enter")  # the first row is a fold
    origin = page.get_attribute("#diff .row > .cursor:first-child", "data-origin")
    expect(page.locator("#source .selected")).to_have_attribute("data-origin", origin)


@pytest.mark.parametrize(("key", "pane"), [("", "#diff"), ("s", "#source"), ("c", "#cuda")])
def test_keys_alone_scroll_each_pane(view, key, pane):
    page = view("#kernel=0&pass=MakePackedAPI&whole=1")
    press(page, f"{key} End")
    expect(page.locator(f"{pane} > :last-child")).to_be_in_viewport()
    press(page, "Home")
    expect(page.locator(f"{pane} > :first-child")).to_be_in_viewport()
    press(page, "PageDown")
    expect(page.locator(f"{pane} > :first-child")).not_to_be_in_viewport()


def test_the_list_of_passes_keeps_the_focus(view):
    page = view("#kernel=0&pass=BindTarget")
    page.focus("#steps .current")
    press(page, "ArrowDown")
    expect(page.locator("#steps a:focus")).to_have_attribute("title", "MaterializeKernelLaunch")


@pytest.mark.parametrize("keys", ["/", "s", ""])
def test_escape_clears_every_highlight_wherever_the_focus_is(view, keys):
    page = view("#kernel=0&pass=ThreadSync&against=input&line=16&find=staged")
    highlights = page.locator(".hit, .hits, .selected, .related, .marked, .against, .cursor")
    assert highlights.count()
    press(page, f"{keys} Escape")
    expect(highlights).to_have_count(0)
    expect(page.locator("#find")).to_have_value("")


def test_an_opened_fold_stays_open_and_a_clicked_line_stays_put(view):
    page = view("#kernel=0&pass=MakePackedAPI&against=MakePackedAPI")
    page.click("#diff .gap")
    line = page.locator('#diff [data-origin="reverse.py:14"]').last
    line.scroll_into_view_if_needed()
    count, top = page.locator("#diff .row").count(), line.bounding_box()["y"]
    line.click()
    expect(line).to_have_class(re.compile("selected"))
    assert line.bounding_box()["y"] == pytest.approx(top, abs=1)
    page.click("#unselect")
    press(page, "a")
    expect(page.locator("#diff .row")).to_have_count(count)


def test_in_a_notebooks_frame_it_works_without_an_address(visit, saved, tmp_path):
    (tmp_path / "cell.html").write_text(framed(render_page(read_record(saved).events)))
    frame = visit(tmp_path / "cell.html").frame_locator("iframe")
    frame.locator('#steps a[title="BindTarget"]').click()
    expect(frame.locator("#step")).to_contain_text("BindTarget")
