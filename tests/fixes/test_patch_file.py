import codecs
import subprocess

import pytest

from tiletools.fixes.patch_file import patch_for

OLD, NEW = "# größe\ntile = 24\nprint(tile)\n", "# größe\ntile = 32\nclear()\nprint(tile)\n"
SAVED = {
    "plain": lambda text: text.encode(),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: codecs.BOM_UTF8 + text.encode(),
    "no last line end": lambda text: text.rstrip("\n").encode(),
}


def applied(path, text, folder):
    patch, shown = patch_for({str(path): text}, folder)
    subprocess.run(["patch", "-p1"], input=patch, cwd=folder, check=True)
    assert "-tile = 24\n+tile = 32\n" in shown
    return path.read_bytes()


@pytest.mark.parametrize("how", SAVED)
@pytest.mark.parametrize("name", ["script.py", "my kernels/größe.py"])
def test_the_patch_applies_and_keeps_the_way_a_file_is_saved(tmp_path, how, name):
    (path := tmp_path / name).parent.mkdir(exist_ok=True)
    path.write_bytes(SAVED[how](OLD))
    assert applied(path, NEW.rstrip("\n") if how == "no last line end" else NEW, tmp_path) == SAVED[how](NEW)


def test_and_its_encoding(tmp_path):
    (path := tmp_path / "script.py").write_bytes(f"# coding: latin-1\n{OLD}".encode("latin-1"))
    assert applied(path, f"# coding: latin-1\n{NEW}", tmp_path) == f"# coding: latin-1\n{NEW}".encode("latin-1")
