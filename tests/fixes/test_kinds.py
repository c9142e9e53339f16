"""What is proposed for a failure. Nothing is compiled here."""

import textwrap

import pytest

from tiletools.autodd import Program, merge, patched
from tiletools.core.model.failure import Failure, Stage
from tiletools.core.model.position import Position
from tiletools.fixes.kinds import KINDS, LAST_KINDS
from tiletools.fixes.scene import Scene

KERNEL = """\
import tilelang
import tilelang.language as T

@tilelang.jit(out_idx=[-1])
def build(M, {parameter}):
    @T.prim_func
    def gemm(A: T.Tensor((M, 48), "float16"), C: T.Tensor((M, 64), "float32")):
        with T.Kernel(M // {tile}, threads=128) as row:
            a = T.alloc_shared(({tile}, 48), "float16")
            b = T.alloc_shared((64, 48), "bfloat16")
            c = T.alloc_fragment(({tile}, 64), "float16")
            for k in T.Pipelined(4, num_stages=2):
                T.gemm(a, b, c, transpose_B=True)
            for i, j in T.Parallel({tile}, 64):
                C[i, j] += c[i, j]
    return gemm

"""
KERNEL_LINE, TOTAL_LINE, GEMM_LINE, STORE_LINE = 7, 11, 13, 15


def proposals(message, line=GEMM_LINE, *, parameter="tile", tile="tile", rest="build(96, 64)", other=None, **facts):
    """Each one's title, and its lines that differ; the likeliest first."""
    text = KERNEL.format(parameter=parameter, tile=tile) + textwrap.dedent(rest)
    failure = Failure(
        Stage.RUN if "blame" in facts else Stage.LOWER,
        "exception",
        facts.pop("name", ""),
        message,
        "/s.py",
        line,
        **facts,
    )
    switches = [{"tl.disable_wgmma": True}]
    places = other and Position("/s.py", other), {"/s.py": Program(text)}, Position("/s.py", KERNEL_LINE)
    scene = Scene(failure, *places, workarounds=lambda: switches)
    found = {}
    for each in sorted((each for kind in (*KINDS, *LAST_KINDS) for each in kind(scene)), key=lambda each: each.rank):
        changed = patched(text, merge(patch for _, patch in each.patches))
        found.setdefault(each.title, [line.strip() for line in changed.split("\n") if line not in text.split("\n")])
    return found


@pytest.mark.parametrize(
    ("parameter", "tile", "rest", "changed"),
    [
        ("tile=24", "tile", "build(96)", "def build(M, tile=32):"),
        ("tile=64", "tile", "build(96, tile=24)", "build(96, tile=32)"),
        ("tile", "tile", "rows, depth = 24, 48\nbuild(96, rows)", "rows, depth = 32, 48"),
        ("tile", "tile", "config = {'tile': 24}\nbuild(96, **config)", "config = {'tile': 32}"),
        ("config", "config.tile", "class Config:\n    tile: int = 24\nbuild(96, Config())", "tile: int = 32"),
        (
            "tile",
            "tile",
            "p.add_argument('--tile', default=24)\nbuild(96, args.tile)",
            "p.add_argument('--tile', default=32)",
        ),
        ("", "TILE", "TILE = 24\nbuild(96)", "TILE = 32"),
    ],
)
def test_a_tile_is_changed_where_it_is_written(parameter, tile, rest, changed):
    found = proposals("M must be divisible by 16, but got 24", parameter=parameter, tile=tile, rest=rest)
    assert [lines for title, lines in found.items() if title.endswith(": 32 in place of 24")] == [[changed]]


def test_the_problems_size_is_left_alone_even_where_it_is_the_tile():
    found = proposals("M must be divisible by 16, but got 24", rest="size = 24\nbuild(size, size)")
    assert found and not [title for title in found if "of 24" in title]


@pytest.mark.parametrize(
    ("message", "facts", "title", "lines"),
    [
        (
            "A and B must have the same dtype",
            {},
            'cast the second operand to "float16"',
            ['b = T.alloc_shared((64, 48), "float16")'],
        ),
        ("Unsupported dtype", {}, "sum in float32", ['c = T.alloc_fragment((tile, 64), "float32")']),
        ("Layout", {}, "the policy FullRow", ["T.gemm(a, b, c, transpose_B=True, policy=T.GemmWarpPolicy.FullRow)"]),
        ("Layout", {}, "T.serial in place of T.Pipelined", ["for k in T.serial(4):"]),
        (
            "Layout",
            {"line": STORE_LINE},
            "pass c through shared memory",
            ['c_shared = T.alloc_shared((tile, 64), "float16")', "T.copy(c, c_shared)", "C[i, j] += c_shared[i, j]"],
        ),
        (
            "Layout",
            {},
            'the pass config "tl.disable_wgmma": True',
            ['@tilelang.jit(out_idx=[-1], pass_configs={"tl.disable_wgmma": True})'],
        ),
        ("", {"name": "uninitialised", "blame": "author", "other": TOTAL_LINE}, "add T.clear(c)", ["T.clear(c)"]),
        (
            "blocks race",
            {"name": "race", "blame": "author", "line": STORE_LINE},
            "add atomically",
            ["T.atomic_add(C[i, j], c[i, j])"],
        ),
    ],
)
def test_each_kind(message, facts, title, lines):
    assert proposals(message, **facts)[title] == lines
