"""Scripts with no TileLang in them, whose candidates are cheap."""

import json
import signal
import subprocess
import sys
import time

import psutil
import pytest

from tiletools.autodd import NothingToReduce, reduce

LEDGER = """
import argparse
import json
from dataclasses import dataclass

@dataclass
class Account:
    name: str
    months: int = 12

    def rate(self, total):
        return total / self.months

def load(count):
    accounts = [Account(f"n{i}", 6 - 2 * i) for i in range(count)]
    print(json.dumps([each.name for each in accounts]))
    return accounts

def unused(x):
    return x * 2

def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--count", type=int, default=2)
    args = parser.parse_args()
    for account in load(args.count):
        if account.name:
            print(account.rate(100))

if __name__ == "__main__":
    main()
"""


def test_the_result_is_the_same_for_any_number_of_jobs(write):
    results = [reduce(write(LEDGER), args=["--count", "5"], jobs=jobs) for jobs in (1, 5)]
    assert len({(each.text, each.candidates) for each in results}) == 1
    assert results[0].confirmed
    assert results[0].failure.name == "ZeroDivisionError"
    assert results[0].text == "1 / 0\n"


def test_the_json_and_the_default_output(tiletools, write, tmp_path):
    done = tiletools("autodd", write("a = [1, 2]\nb = 3\nprint(a[b])"), "--json")
    result = json.loads(done.stdout)
    assert (done.returncode, result["format"], result["output"]) == (0, 1, "script.min.py")
    assert (result["failure"]["line"], result["tokens_before"], result["tokens_after"]) == (3, 17, 5)
    assert (tmp_path / "script.min.py").read_text() == "[][1]\n"


def test_it_does_not_slip_to_a_like_failure_elsewhere(write):
    script = "n = 0\nn += 1\nif n != 1: raise ValueError('bad')\nif n: raise ValueError('b' + 'ad')"
    assert reduce(write(script)).text == 'raise ValueError("b" + "ad")\n'
    script = "d = {}\nd['a'] = 1\nprint(d['a'])\nprint(d['b'])"
    assert reduce(write(script)).text == '{}["b"]\n'


def test_a_text_that_is_printed_is_kept_and_one_that_is_only_echoed_is_not(write):
    script = write(
        "import traceback\nx = 2\ntry: 1 / 0  # needle\nexcept Exception: traceback.print_exc()\nprint('x is', x)"
    )
    assert reduce(script, err_msg="x is 2").text == 'print("x is", 2)\n'
    with pytest.raises(NothingToReduce, match="does not print 'needle'"):
        reduce(script, err_msg="needle")


def test_it_says_what_did_happen(tiletools, write, tmp_path):
    done = tiletools("autodd", write("print('fine')"))
    assert (done.returncode, done.stderr) == (1, "fine\nerror: script.py does not fail\n")
    done = tiletools("autodd", write("int('x')"), "--err-msg", "overflow")
    assert done.returncode == 1
    assert "has 'overflow'\nscript.py:1: error: ValueError" in done.stderr
    assert [each.name for each in tmp_path.iterdir()] == ["script.py"]


def test_the_output_is_never_an_input(tiletools, write):
    helper = write("x = 1 / 0", "helper.py")
    for output in ("script.py", "helper.py"):
        done = tiletools("autodd", write("import helper"), "-o", output)
        assert (done.returncode, "is the input" in done.stderr) == (2, True)
    assert helper.read_text() == "x = 1 / 0"


def test_modules_and_packages_become_one_file(write):
    write("from .sizes import SIZE\nfrom . import sizes", "pkg/__init__.py")
    write("SIZE = 4\ndef check(n):\n    assert n < SIZE, 'too big'", "pkg/sizes.py")
    write("SIZE = 9\nif __name__ == '__main__':\n    print('not this')", "other.py")
    result = reduce(write("import pkg\nfrom other import SIZE as n\nSIZE = 1\npkg.sizes.check(n * SIZE)"))
    assert (result.confirmed, result.text) == (True, 'assert False, "too big"\n')


def test_a_pytest_test_becomes_a_plain_script(write):
    tests = "import pytest\ndef test_a(): pass\n@pytest.mark.parametrize('n', [1, 0])\ndef test_b(n): print(6 % n)"
    result = reduce(f"{write(tests, 'test_it.py')}::test_b")
    assert (result.confirmed, result.text) == (True, "1 % 0\n")


def test_a_result_keeps_the_import_that_the_preloaded_library_hides(write):
    result = reduce(write("import rich\nimport rich.measure\nimport rich.tree\nrich.tree.Tree()"))
    assert (result.confirmed, result.notes, result.text) == (True, (), "import rich.tree\n\nrich.tree.Tree()\n")


def test_a_crash_and_a_hang(write):
    crash = reduce(write("import ctypes\nimport os\nprint(os.name)\nfor i in range(3):\n    ctypes.string_at(i * 8)"))
    assert (crash.failure.name, crash.confirmed, crash.text) == (
        "SIGSEGV",
        True,
        "import ctypes\n\nctypes.string_at(0)\n",
    )
    hang = reduce(write("i = 0\nwhile i < 3:\n    i += 1\nprint(i)\nwhile i:\n    i += 2"), timeout=1)
    assert (hang.failure.type, hang.confirmed, hang.text) == ("timeout", True, "while 1:\n    pass\n")


@pytest.mark.parametrize(
    ("marked", "kept"),
    [
        ("setup = [1, 2]  # autodd: freeze", "setup = [1, 2]  # autodd: freeze\n"),
        (
            "# autodd: freeze-start\na = 1\nb = (\n  2)\n# autodd: end-freeze",
            "a = 1  # autodd: freeze\nb = 2  # autodd",
        ),
        (
            "for i in range(2):\n    print(i + 1)  # autodd: freeze\n    j = i",
            "for i in range(2):\n    print(i + 1)  #",
        ),
        (
            "from contextlib import nullcontext\n__freeze__ = nullcontext()\nwith __freeze__:\n    a = 1 + 2",
            "    a = 1 + 2\n",
        ),
        ("__freeze__ = abs\nshape = __freeze__(3 * 4)", "shape = __freeze__(3 * 4)\n"),
    ],
    ids=["line", "block", "nested", "with", "call"],
)
def test_frozen_code_stays(write, marked, kept):
    result = reduce(write(f"dropped = 1\n{marked}\nprint(dropped)\nraise KeyError('x')"))
    assert kept in result.text
    assert "dropped" not in result.text


def test_a_start_without_an_end_freezes_the_rest(write):
    result = reduce(write("a = 1\n# autodd: freeze-start\nb = 2\nraise KeyError('x')"))
    assert ("b = 2" in result.text, "a = 1" in result.text, "line 2 has no end" in result.notes[0]) == (
        True,
        False,
        True,
    )


def test_candidates_harm_no_file(write, tmp_path):
    (tmp_path / "data" / "x").mkdir(parents=True)
    precious = write("precious", "data/keep.txt")
    script = f"""
    import os, shutil, subprocess
    root = {str(tmp_path / "data")!r}
    work = os.path.join(root, "x")
    shutil.rmtree(work)
    os.makedirs(work)
    with open(os.path.join(work, "keep.txt"), "w") as file:
        file.write("7")
    subprocess.run(["rm", "-f", os.path.join(root, "nothing", "..", "keep.txt"), os.path.join(root, "keep.txt")])
    raise ValueError("read " + "back" * (open(os.path.join(work, "keep.txt")).read() == "7"))
    """
    result = reduce(write(script))
    assert (result.confirmed, result.failure.message) == (True, "read back")
    assert precious.read_text() == "precious"
    assert sorted(each.name for each in (tmp_path / "data").rglob("*")) == ["keep.txt", "x"]


def test_a_missing_package_is_no_failure_of_a_gpu_script(write):
    with pytest.raises(NothingToReduce):
        reduce(write("import torch\nimport no_such_package\nassert no_such_package.size() == 4"))


@pytest.mark.slow
def test_a_new_interpreter_for_each_candidate(write):
    assert reduce(write("raise KeyError  # now"), backend="subproc").text == "raise KeyError\n"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=["TERM", "KILL"])
def test_a_signal_keeps_the_best_result_and_leaves_no_process(write, tmp_path, number):
    slow = "".join(f"x{i} = x{i - 1} + 1\n" for i in range(1, 30))
    script = write(f"import time\nx0 = 0\n{slow}time.sleep(0.2)  # autodd: freeze\nassert x29 != 29, 'it'")
    process = psutil.Popen([sys.executable, "-m", "tiletools.autodd", script], cwd=tmp_path, stderr=subprocess.PIPE)
    while not (tmp_path / "script.min.py").exists() and process.poll() is None:
        time.sleep(0.05)
    family = process.children(recursive=True)
    process.send_signal(number)
    assert process.wait() == (130 if number == signal.SIGTERM else -number)
    _, alive = psutil.wait_procs(family, timeout=5)
    assert family
    assert [each for each in alive if each.status() != psutil.STATUS_ZOMBIE] == []
    assert (
        "AssertionError: it"
        in subprocess.run([sys.executable, tmp_path / "script.min.py"], capture_output=True, text=True).stderr
    )
    assert sorted(each.name for each in tmp_path.iterdir()) == ["script.min.py", "script.py"]
