"""The pages of one layout and of two, in a real Chromium."""

import pytest
import tilelang.language as T
from playwright.sync_api import expect

from tiletools import plot_layout
from tiletools.layout import compare_layouts


def place(i, j):
    """Four warps, each with 16 rows, as `mma` leaves them."""
    return i // 16 * 32 + i % 8 * 4 + j % 8 // 2, i % 16 // 8 * 16 + j // 8 * 2 + j % 2


ACCUMULATOR = T.Fragment((64, 64), place)
SWAPPED = T.Fragment((64, 64), lambda i, j: (place(i, j)[0] ^ j // 40, place(i, j)[1]))
REPLICATED = T.Fragment((64, 64), lambda i, j, copy: (copy * 64 + i, j), replicate=2)


@pytest.fixture
def show(visit, tmp_path):
    def show(picture, link=""):
        page = visit(picture.save(tmp_path / "page.html"), link)
        page.wait_for_function("document.body.dataset.ready")
        return page

    return show


def size_of(page):
    return int(page.input_value("#size"))


def hover_at_ticks(page, row, column):
    """Points at the cell that the axes give these names, and returns what the page tells of it."""
    left, top = (
        page.locator(f'{axis} :text-is("{name}")').first for axis, name in ((".rows", row), (".columns", column))
    )
    (left, top) = (each.bounding_box() for each in (left, top))
    page.mouse.move(top["x"] + top["width"] / 2, left["y"] + left["height"] / 2)
    return page.inner_text("#tip").splitlines()


def color_at(page, row, column):
    """Near the top of a cell of the first side, which has not been scrolled."""
    read = "(canvas, [x, y]) => [...canvas.getContext('2d').getImageData(x, y, 1, 1).data].slice(0, 3)"
    return page.locator(".cells").first.evaluate(read, [(column + 0.5) * size_of(page), row * size_of(page) + 1])


def test_a_large_tile_has_readable_cells_and_axes_that_name_them(show):
    name = "<img src=x onerror=alert(1)>"
    page = show(plot_layout(ACCUMULATOR, None, name, dtype=T.float32), "#element=25,12")
    assert size_of(page) >= 30
    assert hover_at_ticks(page, 25, 11) == [
        "element [25, 11]",
        "thread 37 (warp 1, lane 5), register 19",
        "bank 11 (32-bit elements, row-major tile)",
    ]
    assert page.inner_text("h1") == name and not page.query_selector("img")


@pytest.mark.parametrize(
    ("layout", "view", "row", "element"),
    [
        (ACCUMULATOR, "thread", "T5", "[1, 10]"),
        (T.Fragment((70,), lambda i: (i % 32, i // 32)), "element", "64+", "[66]"),
        (T.Layout((2, 3, 4), lambda a, b, c: (c, b, a)), "bank", "1,0", "[1, 0, 2]"),
    ],
)
def test_rows_are_named_as_in_the_picture(show, layout, view, row, element):
    assert hover_at_ticks(show(plot_layout(layout, None, view=view)), row, 2)[0] == f"element {element}"


def test_keys_go_to_an_element_and_to_a_thread(show):
    plot = plot_layout(ACCUMULATOR, None)
    page = show(plot)
    page.keyboard.type("eacc[60, 50]\n")
    page.keyboard.press("ArrowRight")
    expect(page.locator(".facts")).to_contain_text(f"element [60, 51]\nthread {plot.threads_of(60, 51)[0]} ")
    assert hover_at_ticks(page, 60, 51)[0] == "element [60, 51]"
    page.keyboard.type("t37")
    for row, column in plot.elements_of(37)[:3]:
        page.keyboard.press("Enter")
        expect(page.locator(".facts")).to_contain_text(f"thread 37 holds 32 elements\nelement [{row}, {column}]")
    facts = page.inner_text(".facts")
    expect(show(plot, page.evaluate("location.hash")).locator(".facts")).to_have_text(facts)
    for field, text in (("#element", "64, 0"), ("#element", "3"), ("#group", "128")):
        page.fill(field, text)
        page.keyboard.press("Enter")
        expect(page.locator("#problem")).to_contain_text(f" {text}")
    page.keyboard.press("Escape")
    expect(page.locator(".facts")).to_be_empty()


def test_a_shared_buffer_is_searched_by_bank(show):
    page = show(plot_layout(T.Layout((32, 32), lambda i, j: i * 33 + j), None, view="bank", dtype="float32"), "#bank=3")
    expect(page.locator(".facts")).to_contain_text("bank 3 holds 32 elements\nelement [0, 3]")


def test_zoom_keeps_the_chosen_element_in_sight_and_fit_shows_all(show):
    page = show(plot_layout(ACCUMULATOR, None), "#element=40,48")
    readable = size_of(page)
    page.keyboard.type("++")
    assert size_of(page) > readable and hover_at_ticks(page, 40, 48)[0] == "element [40, 48]"
    page.keyboard.down("Control")
    page.mouse.wheel(0, 1000)
    page.keyboard.up("Control")
    page.wait_for_function(f"document.getElementById('size').value < {readable}")
    page.click("#fit")
    assert page.locator(".window").evaluate("(e) => e.scrollHeight <= e.clientHeight && e.scrollWidth <= e.clientWidth")


def test_two_sides_open_at_the_case_and_scroll_as_one(show):
    page = show(compare_layouts(ACCUMULATOR, SWAPPED))
    expect(page.locator(".facts")).to_contain_text(["[0, 42]\nthread 1 ", "[0, 42]\nthread 0 "])
    for side, top in ((0, 700), (1, 350)):
        page.locator(".window").nth(side).evaluate(f"(window) => window.scrollTo({top // 2}, {top})")
        expect(page.locator(".window").nth(1 - side)).to_have_js_property("scrollTop", top)
        expect(page.locator(".window").nth(1 - side)).to_have_js_property("scrollLeft", top // 2)


def test_only_cells_that_differ_have_colour_and_none_of_them_is_pale(show):
    page = show(compare_layouts(ACCUMULATOR, SWAPPED))
    page.keyboard.press("Escape")
    page.click("#fit")
    first_lane, last_lane, agreed = color_at(page, 0, 40), color_at(page, 7, 47), color_at(page, 0, 0)
    assert first_lane == last_lane and max(last_lane) - min(last_lane) > 100 and max(agreed) == min(agreed)
    expect(page.locator(".legend")).to_contain_text("the layouts agree")
    expect(page.locator(".legend")).to_contain_text("the layouts differ")


def test_the_label_of_a_replicated_element_is_explained(show):
    expect(show(compare_layouts(ACCUMULATOR, REPLICATED)).locator("#key")).to_contain_text("T0×2 two threads hold")
    expect(show(plot_layout(ACCUMULATOR, None)).locator("#key")).not_to_contain_text("×")


def test_it_follows_the_systems_dark_mode(show):
    page = show(plot_layout(ACCUMULATOR, None))
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(21, 24, 30)")
