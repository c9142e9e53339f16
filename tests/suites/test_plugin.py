"""A kernel library's suite under `pytest --tiletools`."""

import os
import re
import xml.etree.ElementTree as ET

import pytest

LIBRARY = """
    import tilelang, tilelang.language as T

    @tilelang.jit(out_idx=[1])
    def scale(size, factor=2):
        @T.prim_func
        def times(X: T.Tensor((size,)), Y: T.Tensor((size,))):
            with T.Kernel(size // 64) as b:
                for i in T.Parallel(64):
                    Y[b * 64 + i] = X[b * 64 + i] * factor
        return times

    @tilelang.jit(out_idx=[0])
    def timed():
        @T.prim_func
        def clock(Y: T.Tensor((1,), "int32")):
            with T.Kernel(1, threads=1, prelude="__device__ int now() { int t; asm volatile(\\"mov.u32 %0, %%pm0;\\" : \\"=r\\"(t)); return t; }"):
                Y[0] = T.call_extern("int32", "now")
        return clock
"""  # noqa: E501
CONFTEST = """
    import pytest, torch
    assert torch.cuda.get_device_capability() >= (8, 0)

    def pytest_addoption(parser):
        parser.addoption("--size", type=int)

    @pytest.fixture
    def x(request):
        return torch.randn(request.config.getoption("size"), device="cuda")
"""
TESTS = """
    import os, time, pytest, torch
    from library import scale, timed

    pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")

    def test_right(x):
        torch.testing.assert_close(y := scale(128)(x), x * 2)
        assert [torch.equal(y, each) for each in (x, y)] == [False, True]

    def test_ragged(x):
        torch.testing.assert_close(scale(100)(x[:100]), x[:100] * 2)

    def test_unknown():
        assert timed()().item() == 7

    @pytest.mark.xfail(strict=True)
    def test_known_bad(x):
        torch.testing.assert_close(scale(128, 3)(x), x * 2)

    @pytest.mark.skipif(torch.cuda.get_device_capability() != (9, 0), reason="for Hopper")
    def test_hopper():
        open("library.py", "w").close()

    def test_crash():
        os.abort()

    def test_hang():
        time.sleep(1000 * (torch.cuda.get_device_capability() == (9, 0)))
"""


@pytest.fixture
def suite(write, python, tmp_path):
    write(LIBRARY, "library.py"), write(CONFTEST, "conftest.py"), write(TESTS, "test_kernels.py")

    def suite(*words):
        environment = {**os.environ, "GITHUB_ACTIONS": "true", "GITHUB_WORKSPACE": str(tmp_path)}
        done = python("-m", "pytest", "--size=128", "--junitxml=junit.xml", *words, env=environment)
        assert (tmp_path / "junit.xml").exists(), done.stdout + done.stderr
        cases = ET.parse(tmp_path / "junit.xml").iter("testcase")
        return done, {e.get("name"): (e[0].tag, e[0].get("message")) if len(e) else ("passed", "") for e in cases}

    return suite


def test_each_test_is_simulated_for_each_arch(suite, tmp_path, line_of):
    done, cases = suite("--tiletools=simulate", "--tiletools-arch=sm_90a,b200", "--tiletools-timeout=12", "-n2")
    for arch in ("sm_90a", "sm_100a"):
        own = {name[5 : -len(arch) - 2]: each[0] for name, each in cases.items() if name.endswith(f"[{arch}]")}
        assert own == {
            "right": "passed",
            "ragged": "failure",
            "unknown": "skipped",
            "known_bad": "skipped",
            "hopper": "passed" if arch == "sm_90a" else "skipped",
            "crash": "failure",
            "hang": "failure" if arch == "sm_90a" else "passed",
        }, done.stdout
    line = line_of(tmp_path / "library.py", "* factor")
    assert cases["test_ragged[sm_100a]"][1].startswith(f"library.py:{line}: error: 36 of the 100 elements of Y")
    assert f"::error file=library.py,line={line},title=test_kernels.py%3A%3Atest_ragged[sm_90a]::" in done.stdout
    assert "not fully simulated" in cases["test_unknown[sm_90a]"][1] and "SIGABRT" in cases["test_crash[sm_90a]"][1]
    assert done.returncode == 1 and re.search(r"5 failed, 4 passed, 3 skipped, 2 xfailed", done.stdout)


def test_a_test_that_is_only_compiled_never_passes(suite, write):
    write(
        "from library import scale\n\ndef test_builds():\n    scale(64)\n\ndef test_refused(x):\n    scale(64)(x)\n",
        "test_b.py",
    )
    write("from helprs import check\n\ndef test_right():\n    check()\n", "test_typo.py")
    _, cases = suite("--tiletools=compile", "-k", "right or builds or refused", "--continue-on-collection-errors")
    assert {name: each[0] for name, each in cases.items()} == {
        "test_builds": "passed",
        "test_refused": "failure",
        "test_right": "skipped",
        "test_typo": "error",
    }
    assert "compile for sm_80, but nothing ran" in cases["test_right"][1]


def test_without_the_flag_nothing_is_imported(write, python):
    write(
        """
        import sys

        def test_modules(pytestconfig):
            assert pytestconfig.getoption("tiletools") == "off"
            ours = [name for name in sys.modules if name.startswith(("tiletools", "tilelang", "torch"))]
            assert len(ours) <= 5 and all(name.startswith("tiletools") for name in ours)
    """,
        "test_modules.py",
    )
    assert python("-m", "pytest").returncode == 0
