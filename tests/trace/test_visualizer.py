"""The counterpart of TileLang's pass visualizer."""

import json
import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from tiletools.core.compiler.operation_fields import field_names
from tiletools.core.model.failure import Failed
from tiletools.core.model.request import Request
from tiletools.core.model.script import load_script
from tiletools.core.run import run_script
from tiletools.trace.visualizer import build_pass_data, emit_html, main

PRODUCT = """\
import tilelang
import tilelang.language as T

@tilelang.jit(pass_configs={"tl.disable_warp_specialized": True})
def product(rows, dtype="float16"):
    @T.prim_func
    def gram(X: T.Tensor((rows, 32), dtype), G: T.Tensor((rows, rows), "float32")):
        with T.Kernel(1, threads=32):  # </script><b>
            tile = T.alloc_shared((rows, 32), dtype)
            total = T.alloc_fragment((rows, rows), "float32")
            T.copy(X, tile)
            T.gemm(tile, tile, total, transpose_B=True, clear_accum=True)
            T.copy(total, G)
    return gram
"""
GEMM_LINE = 12


@pytest.fixture(scope="module")
def product(tmp_path_factory):
    (path := tmp_path_factory.mktemp("visualizer") / "product.py").write_text(PRODUCT)
    return path


@pytest.fixture(scope="module")
def stages(product):
    import numpy

    arguments = {"rows": 16, "dtype": numpy.str_("bfloat16")}  # no literal gives the second
    name, stages = build_pass_data(product, factory=None, target="cuda -arch=sm_86", kwargs=arguments, source=PRODUCT)
    assert name == "product"
    return stages


@pytest.fixture
def visualize(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    return lambda *words: (main([str(word) for word in words]), *capfd.readouterr())


def lines(stages, name, kind):
    stage = next(each for each in stages if each["name"].endswith(name))
    return [row["s"].strip() for row in stage["rows"] if row["t"] == kind]


def test_the_stages_are_the_source_the_input_and_each_pass(stages):
    assert [each["flag"] for each in stages[:2]] == ["source", "input"]
    assert {each["flag"] for each in stages[2:]} == {"changed", "no-op"}
    assert "\n".join(row["s"] for row in stages[0]["rows"]) + "\n" == PRODUCT
    assert (stages[1]["arch"], json.loads(json.dumps(stages))) == ("sm_86", stages)


def test_a_tile_operation_has_its_fields_by_name_and_the_users_line(stages):
    tree = lines(stages, "(input)", "add")
    at = tree.index("T.gemm  # tile operation")
    assert ", ".join(tree[at + 1 : at + 11]) == (
        "A = tile[0:+16, 0:+32], B = tile[0:+16, 0:+32], C = total[0:+16, 0:+16], transpose_A = False, "
        "transpose_B = True, M = 16, N = 16, K = 32, policy = 0, clear_accum = True"
    )
    assert [row["line"] for row in stages[1]["rows"] if row["op"]] == [GEMM_LINE - 1, GEMM_LINE, GEMM_LINE + 1]
    assert "tile: bfloat16[16, 32], shared.dyn" in tree


def test_a_pass_shows_what_it_added_and_removed(stages):
    assert {"layout_map", "total = Fragment", "shape = [16, 16]"} <= {*lines(stages, "LayoutInference", "add")}
    assert "T.gemm  # tile operation" in lines(stages, "LowerTileOp", "del")
    assert any(re.match(r"Evaluate T\.ptx_mma\(.*# hardware$", each) for each in lines(stages, "LowerTileOp", "add"))
    assert any(row["s"].endswith("# synchronisation") for row in stages[-1]["rows"])


def test_every_argument_of_every_tile_operation_has_a_name():
    def tree(kernel):
        from tilelang import tvm

        from tiletools.core.compiler.structure_tree import TreePrinter

        return TreePrinter().print(tvm.IRModule({"main": kernel.func})).text

    script = load_script(Path(__file__).parents[2] / "fixtures" / "snippets" / "operations.py")
    text = run_script(Request(script, movable=False, strict=False), tree).kernels[0].value
    assert text.count("# tile operation") > 20
    assert re.findall(r" arg\d+ = .*", text) == []
    assert field_names("gemm", 12)[9:] == ["clear_accum", "arg10", "arg11"]  # as another release may have it


def test_the_page_of_some_stages_opens_and_follows_a_line(stages, tmp_path):
    chosen = [each for each in stages if each["flag"] != "no-op"]
    (path := tmp_path / "page.html").write_text(emit_html("<i>product", chosen))
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        errors = []
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(f"{path.as_uri()}#pass=LowerTileOp&line=product.py:{GEMM_LINE}")
        page.wait_for_selector("#diff .line")
        assert "transpose_B = True" in page.inner_text("#diff")
        assert ("# </script><b>" in page.inner_text("#source"), "mma_sync" in page.inner_text("#cuda")) == (True, True)
        assert (errors, page.inner_text("#script")) == ([], "<i>product")


def test_tilelangs_flags_give_a_page_and_a_text_beside_the_source(visualize, write, tmp_path):
    script, mine = write(PRODUCT, "kernels/product.py"), write("mine", "kernels/product_passes.txt")
    status, out, _ = visualize(script, "--factory", "product", "--set", "rows=16", "--set", "dtype=float16", "--json")
    result = json.loads(out)
    assert (status, result["report"], mine.read_text()) == (0, str(script.with_name("product_passes.html")), "mine")
    assert {"name": "LowerTileOp", "flag": "changed"} in result["kernels"][0]["passes"]
    assert re.search(r"LowerTileOp: changed\n(.*\n)*- +T\.gemm", Path(result["text"]).read_text())


def test_a_pass_that_fails_ends_the_page_and_is_the_failure(visualize, product, tmp_path):
    status, _, err = visualize(product, "--set", "rows=24", "--out", "out/page.html")
    assert (status, f"product.py:{GEMM_LINE}: error: " in err) == (1, True)
    assert re.findall(r"== .*", (tmp_path / "out/page.txt").read_text())[-1].endswith("LayoutInference: failed")
    with pytest.raises(Failed, match="divisible"):
        build_pass_data(product, "product", "auto", {"rows": 24}, PRODUCT)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--set", "rows"], "NAME=VALUE"),
        (["--target", "hip"], "CUDA target"),
        (["--factory", "missing"], "'missing' is not defined"),
        (["--set", "rows=16", "--call", "product(16)"], "neither"),
        (["--out", "script.py"], "is the input"),
    ],
)
def test_wrong_usage(visualize, write, words, message):
    status, _, err = visualize(write(PRODUCT), *words)
    assert (status, message in err) == (2, True)
