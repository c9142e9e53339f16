import json

import pytest

from tiletools.report.versions import install_method


@pytest.mark.parametrize(
    ("installer", "origin", "said"),
    [
        ("conda", None, "with conda, from a package index"),
        ("uv", {"url": "file:///home/me/x", "dir_info": {"editable": True}}, "with uv, from source, editable"),
        ("pip", {"url": "file:///home/me/x.whl", "archive_info": {}}, "with pip, from a wheel file"),
        ("pip", {"url": "ssh://me@host", "vcs_info": {"commit_id": "ab12"}}, "with pip, from source at commit ab12"),
    ],
)
def test_the_install_method_is_told_without_its_place(write, tmp_path, monkeypatch, installer, origin, said):
    write("Name: made\nVersion: 1", "made-1.dist-info/METADATA")
    write(f"{installer}\n", "made-1.dist-info/INSTALLER")
    if origin:
        write(json.dumps(origin), "made-1.dist-info/direct_url.json")
    monkeypatch.syspath_prepend(tmp_path)
    assert install_method("made") == said


def test_a_checkout_on_the_path_has_no_installer():
    assert "source checkout" in install_method("not-installed-at-all")
