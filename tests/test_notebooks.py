import shutil

import nbformat
import pytest
from nbclient import NotebookClient
from support import ROOT

EXPECTED = {
    "tour": "Mean utilisation",
    "slow": "input-bound",
    "cost": "counter",
    "compare": "bs128",
    "died": "was killed after",
    "straggler": "node11 GPU 5 ran slower",
}


@pytest.mark.parametrize("name", [path.stem for path in sorted(ROOT.glob("notebooks/*.ipynb"))])
def test_a_notebook_runs_and_gives_its_answer(name, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    shutil.copy(ROOT / "notebooks/workload.py", ".")
    notebook = NotebookClient(nbformat.read(ROOT / f"notebooks/{name}.ipynb", 4), timeout=120).execute()

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert EXPECTED[name] in "".join(output.get("data", {}).get("text/plain", "") for output in outputs)
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []
