"""The commands in the docs, and the example notebook."""

import re
import shlex
from pathlib import Path

import nbclient
import nbformat
import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# A block that needs a GPU, a cluster or an installation is fenced as `shell`.
COMMANDS = sorted(
    {
        line
        for page in PAGES
        for block in re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL)
        for line in block.splitlines()
    }
)


@pytest.mark.parametrize("line", COMMANDS)
@pytest.mark.slow("tiletools report", "tiletools autodd")
def test_a_command_in_the_docs_works(tiletools, python, tmp_path, line):
    (tmp_path / "fixtures").symlink_to(ROOT / "fixtures")
    program, *words = shlex.split(line, comments=True)
    done = {"tiletools": tiletools, "python": python}[program](*words)
    assert done.returncode == 0, done.stderr
    assert done.stdout or len(list(tmp_path.iterdir())) > 1


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, _, anchor in (link.partition("#") for link in re.findall(r"\]\((?!http)([^) ]+)\)", page.read_text())):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


@pytest.mark.slow
def test_the_notebook_runs_and_shows_each_result(tmp_path):
    notebook = nbformat.read(ROOT / "docs" / "tour.ipynb", as_version=4)
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert {"image/png", "text/html"} <= {kind for output in outputs for kind in output.get("data", ())}
    assert "T.clear(ids)" in re.sub("<[^>]*>", "", outputs[-1]["data"]["text/html"])
