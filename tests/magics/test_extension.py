import nbclient
import nbformat
import pytest

from tiletools.core.cuda.present import present_gpu
from tiletools.magics.earlier_cells import PastCell, needed_by

KERNEL = """\
@tilelang.jit(out_idx=[1])
def build(n):
    @T.prim_func
    def doubled(A: T.Tensor((n,)), B: T.Tensor((n,))):
        with T.Kernel(n // 64, threads=64) as block:
            at = block * 64 + T.get_thread_binding()
            B[at] = A[at] + A[at]  # <b>
    return doubled"""
RAGGED = "x = torch.randn(100, device='cuda')\ntorch.testing.assert_close(build(100)(x), x * 2)"


def test_a_cell_gets_what_it_uses_and_no_more():
    cells = [
        "import torch\ntorch.manual_seed(1)\nslow = train()",
        "SIZE = 1",
        "def make():\n    return SIZE",
        "SIZE = 2\nx = torch.ones(2)\nx[0] = 5\nprint(x)\nx",
        "y = gone()\nx.zero_()",
    ]
    earlier = [PastCell(at, text, has_failed=at == 5) for at, text in enumerate(cells, 1)]
    kept = needed_by(PastCell(6, "make()(x, y)"), earlier, {"x", "make", "SIZE"})
    assert {number: text.split("\n")[:-1] for number, text in kept.items() if number != 2} == {
        1: ["import torch", "torch.manual_seed(1)", ""],
        3: ["def make():", "    return SIZE"],
        4: ["SIZE = 2", "x = torch.ones(2)", "x[0] = 5", "", ""],
    }


@pytest.mark.skipif(bool(present_gpu()), reason="a real GPU is left as it is")
def test_launches_work_and_a_command_takes_a_cell(tmp_path):
    cells = [
        "%load_ext tiletools\nimport torch, tilelang, tilelang.language as T",
        KERNEL,
        "x = torch.ones(64, device='cuda')\ny = build(64)(x)\nprint(y.device, y.sum().item())",
        RAGGED,
        RAGGED,
        f"%%tiletools simulate --level source\n{RAGGED}",
        "from tiletools.simulate import simulating\nwith simulating(arch='h100', level='source', quiet=True):\n"
        "    print(torch.cuda.get_device_capability())\nprint(torch.cuda.get_device_capability())",
        "%unload_ext tiletools\nprint(torch.cuda.is_available())",
    ]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(each) for each in cells])
    nbclient.NotebookClient(notebook, allow_errors=True, resources={"metadata": {"path": tmp_path}}).execute()
    html = ["".join(each.get("data", {}).get("text/html", "") for each in cell.outputs) for cell in notebook.cells]
    text = ["".join(each.get("text", "") for each in cell.outputs) for cell in notebook.cells]
    assert "cuda:0 128.0" in text[2] and "clean" in html[2], notebook.cells[:3]
    assert all("are never written" in each and "&lt;b&gt;" in each for each in html[3:6]), notebook.cells[3:6]
    assert ">cell 2:7: error" in html[3] and ">notebook.ipynb:cell 2:7: error" in html[5]
    assert (text[6].split("\n")[:2], text[7]) == (["(9, 0)", "(8, 0)"], "False\n")
    assert not list(tmp_path.iterdir())
