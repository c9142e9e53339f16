"""Lines whose IR or CUDA stands under the numbers of others."""

import json
import re

import pytest
from playwright.sync_api import expect

from tiletools.cli import main
from tiletools.core.console.privacy import Privacy
from tiletools.core.model.request import Request
from tiletools.core.model.script import load_script
from tiletools.trace import shareable_page

LIBRARY = """\
import tilelang.language as T

@T.macro
def add(B, i):
    B[i] += 1111

@T.macro
def copy(B, i):
    add(B, i)
"""
SCRIPT = """\
import tilelang
import tilelang.language as T
from followed_library import copy as bump

@T.macro
def scale(B, i):
    B[i] *= 2222

@T.macro
def shifted(x):
    return x + 3333

def make(epilogue):
    hidden_offset = 4444
    @T.prim_func
    def kernel(A: T.Tensor((128,), "int32"), B: T.Tensor((128,), "int32")):
        with T.Kernel(1, threads=128):
            T.copy(A, B)
            for i in T.Parallel(128):  # first
                place = (i + 55) % 128
                B[i] = A[place] + shifted(A[i])
                bump(B, i)
                epilogue(B, i)
            for i in T.Parallel(128):  # second
                place = (i + 66) % 128
                B[i] ^= (
                    A[place] + hidden_offset
                )
    return kernel

tilelang.compile(make(scale))
"""


@pytest.fixture(scope="module")
def traced(tmp_path_factory):
    folder = tmp_path_factory.mktemp("following")
    (folder / "followed_library.py").write_text(LIBRARY)
    (script := folder / "script.py").write_text(SCRIPT)
    assert main(["trace", str(script), "--trace-dir", str(folder)]) == 0
    return script


def constants(text):
    return set(re.findall(r"\b(?:1111|2222|3333|4444)\b", text))


@pytest.mark.parametrize(
    ("text", "expected", "how"),
    [
        ("bump(B", {"1111"}, "with the body of add"),
        ("epilogue(B", {"2222"}, "with the body of scale"),
        ("return x", {"3333"}, "through the lines that use it"),
        ("(i + 55)", {"3333"}, "through the lines that use it"),
        ("(i + 66)", {"4444"}, "through the lines that use it"),
        ("hidden_offset =", {"4444"}, "through the lines that use it"),
        ("+ hidden_offset", {"4444"}, "with the rest of its statement"),
        ("# second", {"4444"}, "through the lines inside it"),
        ("T.copy(A", set(), ""),
    ],
)
def test_the_page_and_the_terminal_find_the_same_cuda(visit, tiletools, traced, line_of, text, expected, how):
    line = line_of(traced, text)
    page = visit(traced.with_suffix("") / "report.html", f"#line=script.py:{line}")
    on_page = page.locator("#cuda .selected .text").all_inner_texts()
    assert constants("\n".join(on_page)) == expected
    assert page.inner_text("#cuda-note").partition(f"script.py:{line}")[2].lstrip(", ") == how
    printed = tiletools("trace", traced.with_suffix(""), "--line", f"script.py:{line}").stdout
    heading, *code = printed.partition("CUDA from")[2].partition("\n\n")[0].splitlines()
    assert heading.endswith(how) and [each.strip() for each in code] == on_page


def test_the_passes_of_a_call_are_those_of_the_macros_body(tiletools, traced, line_of):
    def passes(line):
        answer = json.loads(tiletools("trace", traced.with_suffix(""), "--line", line, "--json").stdout)
        return {each["index"] for each in answer["line"]["changed_by"]}

    assert passes(f"script.py:{line_of(traced, 'bump(B')}") >= passes("followed_library.py:5") > set()


def test_a_page_with_only_the_kernels_lines_still_follows_a_call(visit, traced, line_of, tmp_path):
    script = load_script(traced)
    text = shareable_page(Request(script, kernel="kernel"), Privacy(script), whole_source=False)[1]
    (tmp_path / "shared.html").write_text(text)
    page = visit(tmp_path / "shared.html", f"#line=script.py:{line_of(traced, 'bump(B')}")
    expect(page.locator("#cuda .selected")).to_contain_text("1111")
    assert "hidden_offset = " not in text and "make(scale)" not in text


def test_a_click_on_a_call_in_another_kernel_leads_there(visit, tiletools, bugs):
    tiletools("trace", bugs / "swiglu_mlp.py", "-o", "page.html")
    page = visit("page.html")
    expect(page.locator("#failure-head")).to_have_text("swiglu_mlp.py:73: InternalError in pass PipelinePlanning")
    expect(page.locator("#selected")).to_contain_text(":73, with the body of project, for all of its calls,")
    page.click('#source [data-origin="swiglu_mlp.py:46"]')
    expect(page.locator("#touched")).to_contain_text("LowerTileOp")
    expect(page.locator("#source .related")).to_contain_text(["T.copy(W[", "T.gemm("])
    assert page.locator("#cuda .selected", has_text="mma_sync").count()
    page.click('#source [data-origin="swiglu_mlp.py:48"]')
    expect(page.locator("#selected")).to_have_text("swiglu_mlp.py:48 gives no IR")
