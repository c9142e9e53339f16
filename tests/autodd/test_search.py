"""The rewrites and the search, under a judge that runs nothing."""

import ast
import functools
import sys
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tiletools.autodd.judging.oracle import Verdict
from tiletools.autodd.rewrites import STAGES
from tiletools.autodd.search.descent import Search
from tiletools.autodd.source import edits
from tiletools.autodd.source.canonical import canonical, unbound_names
from tiletools.autodd.source.observe import Observation
from tiletools.autodd.source.pretty import pretty
from tiletools.autodd.source.program import Program
from tiletools.autodd.source.size import size_of
from tiletools.core.workers.cancellation import cancellation

SCRIPTS = sorted((Path(__file__).parents[2] / "fixtures").glob("[bo]*/*.py"))
REWRITES = {rewrite.edits.__name__: rewrite for stage in STAGES for rewrite in stage}


@functools.cache
def program_of(path):
    return Program(canonical(path.read_text()), line=30)


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.sampled_from(SCRIPTS[::3]), st.sampled_from(sorted(REWRITES)), st.randoms(use_true_random=False))
def test_every_edit_gives_valid_python(path, name, random):
    program, rewrite = program_of(path), REWRITES[name]
    found = [edit for edit in rewrite.edits(program) if edit]
    for edit in random.sample(found, min(3, len(found))):
        text = edits.apply(program, edits.extend(program, [], [edit], orphans=rewrite.orphans))
        assert text is not None, edits.patched(program.text, edits.merge(edit))
        assert ast.dump(ast.parse(pretty(text))) == ast.dump(ast.parse(text))


class Arbitrary:
    """Accepts a candidate by its checksum."""

    def __init__(self, first):
        self.first, self.asked = first, []

    def verdict(self, text):
        self.asked.append(text)
        return Verdict(text == self.first or ("T.Kernel" in text and zlib.crc32(text.encode()) % 3 == 0))

    def observe(self, text):
        return Observation()


@pytest.mark.parametrize("name", ["rms_norm", "rope"])
def test_every_candidate_is_new_and_bound_and_every_accepted_one_is_smaller(operators, name):
    text = canonical((operators / f"{name}.py").read_text())
    judge = Arbitrary(text)
    with ThreadPoolExecutor(1) as pool:
        search = Search(judge, pool, 1, lambda _: None)
        search.adopt(text)
        search.run(STAGES)
    sizes = [size_of(each) for each, *_ in search.history]
    assert len(sizes) > 3
    assert sizes == sorted(set(sizes), reverse=True)
    assert len(judge.asked) == len(set(judge.asked))
    assert not any(map(unbound_names, judge.asked))


def test_the_steps_are_the_same_for_any_number_of_jobs(operators):
    text, histories = canonical((operators / "rms_norm.py").read_text()), []
    for jobs in (1, 8):
        with ThreadPoolExecutor(jobs) as pool:
            histories.append([])
            search = Search(
                Arbitrary(text), pool, jobs, lambda s: histories[-1].append((s.text, s.candidates, s.rewrite))
            )
            search.adopt(text, then=STAGES)
    assert histories[0] == histories[1]
    assert len({rewrite for _, _, rewrite in histories[0]}) > 3


class Slow:
    """Holds back its verdict on the first text until another is asked about. Those never end unless cancelled."""

    def __init__(self, first):
        self.first, self.guessed, self.cancelled = first, threading.Event(), []

    def verdict(self, text):
        if text == self.first:
            assert self.guessed.wait(30)
            return Verdict(False)
        self.guessed.set()
        self.cancelled.append(cancellation.get().wait(30))
        return Verdict(True)


def test_an_idle_job_works_ahead_and_a_wrong_guess_is_cancelled_and_does_not_count():
    judge = Slow("f()\ng()\n")
    with ThreadPoolExecutor(2) as pool:
        search = Search(judge, pool, 2, lambda _: None)
        assert not search.adopt(judge.first, then=STAGES)
    assert (judge.cancelled, search.history, search.candidates) == ([True], [], 1)


def test_long_statements_are_wrapped_at_their_widest_brackets():
    names = [f"argument_{index}" for index in range(12)]
    text = canonical(f"f({', '.join(names[:8])})\nif g(x, [{', '.join(names)}], f'{{(a, b)}}'):\n    h('(,')")
    assert pretty(text).split("\n") == [
        f"f({', '.join(names[:8])})",
        "if g(",
        "    x,",
        "    [",
        *(f"        {name}," for name in names[:-1]),
        "        argument_11",
        "    ],",
        "    f'{(a, b)}'" if sys.version_info >= (3, 12) else '    f"{(a, b)}"',
        "):",
        '    h("(,")',
        "",
    ]


def test_no_size_shrinks_below_the_loop_that_walks_it():
    program = Program(canonical(kernel("for i in T.serial(64):\n    A[i, 0] = 32")))
    offered = [edits.apply(program, edits.merge(edit)) for edit in REWRITES["shrink_numbers"].edits(program)]
    assert any("(64, 1)" in each and "= 32" in each for each in offered)
    assert not any("(1, 32)" in each and "serial(64)" in each for each in offered)


KERNEL = """
@T.prim_func
def f({}):
    with T.Kernel({}){}:
        {}
"""


def kernel(body, parameters="A: T.Tensor((64, 32), 'float16')", grid="1", axes=""):
    return KERNEL.format(parameters, grid, axes, body.replace("\n", "\n        "))


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        ("delete_statements", "import os\nx = os.name\nprint(x)\ng()", "g()"),
        ("delete_with_users", "a = 1\nb = a\nprint(b)\ng()", "g()"),
        ("inline_variables", "n = 2 + 1\ng(n * n)", "g((2 + 1) * (2 + 1))"),
        ("inline_functions", "@T.macro\ndef m(x, k=2):\n    x[0] = k\nm(A)\nm(B, k=3)", "A[0] = 2\nB[0] = 3"),
        (
            "inline_functions",
            "@tilelang.jit(out_idx=[0])\ndef make(n):\n  @T.prim_func\n  def f():\n    g(n)\n  return f\nmake(4)",
            "@T.prim_func\ndef f():\n    g(4)\ntilelang.compile(f, out_idx=[0])",
        ),
        ("remove_parameters", "def g(a, b):\n    return b\ng(1, b=2)", "def g(b):\n    return b\ng(b=2)"),
        ("remove_parameters", "def g(a, b):\n    h(b)\nlaunch(g, [1, x])", "def g(b):\n    h(b)\nlaunch(g, [x])"),
        ("merge_parameters", "def g(a, b):\n    h(a, b)\ng(k(), k())", "def g(a):\n    h(a, a)\ng(k())"),
        ("drop_last_bindings", "acc = 0\nacc = g(acc)", "acc = 0\ng(acc)"),
        ("simplify_expressions", "g().asm['ptx']", "g()"),
        (
            "allocate_views",
            kernel("v = T.reshape(A, (2, 1024))\ng(v)"),
            kernel("v = T.alloc_shared((2, 1024), 'float16')\ng(v)", ""),
        ),
        ("fold_constants", "g(f'norm{0}')", "g('norm0')"),
        ("unwrap_loops", "for k, v in {'a': 1}.items():\n    g(v)", "k, v = 'a', 1\ng(v)"),
        ("keep_operands", "x[0] = T.call_extern('int32', 'f')", "T.call_extern('int32', 'f')"),
        (
            "inline_functions",
            "class C:\n  def m(self):\n    g(self.x)\nc = C()\nc.m()",
            "class C: pass\nc = C()\ng(c.x)",
        ),
        (
            "inline_functions",
            "class C:\n  def __init__(self, x):\n    self.x = x\ng(C(1))",
            "class C: pass\nself = C()\nself.x = 1\ng(self)",
        ),
        ("unpack_objects", "class C: pass\nc = C()\nc.x = 1\ng(c.x)", "x = 1\ng(x)"),
        ("unname_dtypes", "a = T.alloc_shared((8,), dtype='int8')", "a = T.alloc_shared((8,), 'int8')"),
        (
            "drop_transpositions",
            kernel("T.gemm(x, A, y, transpose_B=True)"),
            kernel("T.gemm(x, A, y)", "A: T.Tensor((32, 64), 'float16')"),
        ),
        (
            "empty_special_loops",
            kernel("g()\nfor k in T.Pipelined(2, order=[0]):\n    h()"),
            kernel("for k in T.Pipelined(2, order=[0]):\n    pass"),
        ),
        ("unwrap_contexts", "try:\n    g()\nexcept E:\n    h()\nfinally:\n    k()", "g()"),
        ("plain_loops", "for k in T.Pipelined(8, num_stages=2):\n    g(k)", "for k in T.serial(8):\n    g(k)"),
        ("shrink_grids", kernel("A[x, y] = 1", grid="4, 2", axes=" as (x, y)"), kernel("A[0, 0] = 1")),
        ("drop_dimensions", kernel("A[1, 2] = 1"), kernel("A[2] = 1", "A: T.Tensor((32,), 'float16')")),
        ("forward_copies", kernel("s = T.alloc_shared((8,), 'int8')\nT.copy(A, s)\ng(s)"), kernel("g(A)")),
        ("simplify_expressions", "n = T.dynamic('n')", "n = 128"),
        ("drop_elements", "g(pass_configs={'a': 1, 'b': 2})", "g(pass_configs={'b': 2})"),
        ("shrink_numbers", "g(256, 64, 256)", "g(32, 64, 32)"),
        ("shrink_numbers", "g(256, 64, 3)", "g(128, 32, 3)"),
    ],
)
def test_a_rewrite_offers(name, before, after):
    program = Program(canonical(before))
    rewrite = REWRITES[name]
    merged = (edits.extend(program, [], [edit], orphans=rewrite.orphans) for edit in rewrite.edits(program) if edit)
    assert canonical(after) in [edits.apply(program, patches) for patches in merged]
