import inspect
import xml.etree.ElementTree as ET

import nbclient
import nbformat
import numpy as np
import pytest
import tilelang.language as T
import tilelang.tools
from matplotlib.figure import Figure
from matplotlib.image import imread

from tiletools import plot_layout
from tiletools.layout import colors, compare_layouts, evaluate_layout
from tiletools.layout.views import Style, make_grid


def accumulator(side):
    """Four warps, each with a band of rows, as `mma` leaves them."""
    band = side // 4
    return T.Fragment(
        (side, side),
        lambda i, j: (i // band * 32 + i % 8 * 4 + j % 8 // 2, (i % band // 8 * side + j // 8 * 8) // 4 + j % 2),
    )


TRANSPOSE = T.Layout((4, 4), lambda i, j: (j, i))
REPLICATED = T.Fragment((2, 4), lambda i, j, copy: (copy * 32 + j, i), replicate=2)
KINDS = {
    "1-D": T.Fragment((70,), lambda i: (i % 32, i // 32)),
    "3-D": T.Fragment((2, 4, 8), lambda s, i, j: (i * 8 + j, s)),
    "replicated": REPLICATED,
    "one element": T.Fragment((1,), lambda i, copy: (copy, 0), replicate=128),
    "large": accumulator(256),
    "4-D": T.Layout((2, 3, 4, 5), lambda a, b, c, d: (d, c, b, a)),
    "swizzled": T.Layout((64, 64), lambda i, j: (i, j ^ i % 8 * 8)),
    "padded": T.Layout((8, 8), lambda i, j: i * 9 + j),
    "overlapping": T.Layout((8, 8), lambda i, j: i + j),
    "negative": T.Layout((4,), lambda i: i - 2),
}


def labels(layout, **style):
    grid = make_grid(evaluate_layout(layout), Style(**style))
    return [["/".join(grid.label(row, column)) for column in range(grid.shape[1])] for row in range(grid.shape[0])]


def has_color(path, color):
    return bool((np.abs(imread(path)[..., :3] - color).max(axis=-1) < 0.01).sum() > 200)


def test_the_signature_starts_with_tilelangs():
    theirs, ours = (inspect.signature(each).parameters for each in (tilelang.tools.plot_layout, plot_layout))
    assert [(name, ours[name].default) for name in ours][: len(theirs)] == [(n, p.default) for n, p in theirs.items()]


def test_files_have_tilelangs_names_and_are_what_they_say(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert isinstance(plot_layout(TRANSPOSE).figure, Figure)
    assert (tmp_path / "tmp" / "layout.pdf").read_bytes().startswith(b"%PDF")
    assert "tmp/layout.pdf" in capsys.readouterr().out
    plot_layout(TRANSPOSE, "a/b", "<$x$ & y>", formats="all")
    assert sorted(path.suffix for path in tmp_path.glob("a/b/<$x$ & y>.*")) == [".pdf", ".png", ".svg"]
    assert ET.parse(tmp_path / "a/b/<$x$ & y>.svg").getroot().tag.endswith("svg")
    for formats in ("PNG, html", ["png", "html"]):
        assert [path.name for path in plot_layout(TRANSPOSE, formats=formats).paths] == ["layout.png", "layout.html"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"formats": "png,jpeg"}, "unknown format 'jpeg'"),
        ({"view": "side"}, "unknown view 'side'"),
        ({"view": "thread"}, "has no threads"),
        ({"grid_shape": (3, 5)}, "16 elements"),
        ({"colormap": "tartan"}, "tartan"),
        ({"dtype": "huge"}, "unknown dtype"),
    ],
)
def test_a_wrong_option_is_named_and_nothing_is_written(tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        plot_layout(TRANSPOSE, tmp_path / "out", **options)
    assert not list(tmp_path.iterdir())


def test_each_view_labels_its_cells():
    assert labels(TRANSPOSE)[1] == ["1", "5", "9", "13"]
    assert labels(TRANSPOSE, grid_shape=(2, 8))[0] == ["0", "4", "8", "12", "1", "5", "9", "13"]
    assert labels(TRANSPOSE, view="output")[1] == ["0,1", "1,1", "2,1", "3,1"]
    assert labels(TRANSPOSE, view="bank", bits=16)[1] == ["0", "2", "4", "6"]
    assert labels(REPLICATED)[1][3] == "T3,35/L1"
    assert labels(REPLICATED, view="thread")[33] == ["0,1", "1,1"]
    assert labels(T.Layout((2, 2), lambda i, j: i * 3 + j), view="output") == [["0,0", "0,1", "×", "1,0", "1,1"]]


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_layout_is_drawn_in_every_view(tmp_path, kind):
    views = ["element", "output", "bank"] + ["thread"] * isinstance(KINDS[kind], T.Fragment)
    for view in views:
        [path] = plot_layout(KINDS[kind], tmp_path, view, formats="png", view=view).paths
        image = imread(path)
        assert max(image.shape) < 4000 and path.stat().st_size < 2e6
        assert np.ptp(image[..., :3], axis=-1).max() > 0.2  # it has colour
    assert has_color(tmp_path / "output.png", colors.HOLE) or kind != "padded"
    assert has_color(tmp_path / "element.png", colors.OVERLAP) or kind != "overlapping"


def test_a_large_tile_has_a_zoom_of_the_part_that_repeats():
    figure = plot_layout(accumulator(256), None).figure
    whole, zoom = figure.axes
    assert whole.get_xlim() == (-0.5, 255.5) and zoom.get_xlim() == (-0.5, 15.5)
    assert any("repeats every 8x8" in text.get_text() for text in figure.texts)


def test_two_layouts_are_compared(tmp_path):
    first = T.Fragment((4, 8), lambda i, j: (i * 8 + j, 0))
    second = T.Fragment((4, 8), lambda i, j: (i * 8 + (j ^ i // 3), 0))
    comparison = compare_layouts(first, second, ("A", "B"))
    assert comparison.case == "element [3, 1] is on thread 25 in A, but on thread 24 in B"
    assert comparison.differs.sum(axis=1).tolist() == [0, 0, 0, 8]
    assert len(comparison.figure.axes) == 2 and comparison.save(tmp_path / "both.png").exists()
    assert compare_layouts(first, first).case is None
    assert "[0, 1] is at offset 4" in compare_layouts(TRANSPOSE, T.Layout((4, 4), lambda i, j: (i, j))).case
    with pytest.raises(ValueError, match="shapes"):
        compare_layouts(first, accumulator(32))


def test_a_notebook_shows_the_picture_and_writes_a_file_only_when_told_where(tmp_path):
    cells = [
        "import tilelang.language as T\nfrom tiletools import plot_layout\nlayout = T.Layout((4,), lambda i: 3 - i)",
        "plot_layout(layout)",
        "plot_layout(layout, 'kept');",
    ]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    [shown] = notebook.cells[1].outputs
    assert shown.data["image/png"].startswith("iVBOR")
    assert [str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*.*")] == ["kept/layout.pdf"]


def test_importing_the_package_and_asking_for_help_load_nothing_heavy(python):
    code = "import sys, tiletools.layout.command; print({'numpy', 'tilelang', 'matplotlib'} & set(sys.modules))"
    assert python("-c", code).stdout == "set()\n"
