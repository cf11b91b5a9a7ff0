from pathlib import Path

import nbformat
from nbclient import NotebookClient

NOTEBOOK = Path(__file__).parents[2] / "examples/tutorial.ipynb"


def test_the_tutorial_runs_offline_and_shows_its_results(tmp_path, monkeypatch):
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    for name, value in {"HF_HUB_OFFLINE": "1", "TMPDIR": tmp_path, "IPYTHONDIR": tmp_path}.items():
        monkeypatch.setenv(name, str(value))
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    nbformat.write(notebook, tmp_path / "executed.ipynb")
    *_, result, _, _, patient, maps = (
        cell.outputs[-1].data["text/html"] for cell in notebook.cells if cell.cell_type == "code"
    )
    assert "AUC" in result and "report.html" in result
    assert "<td>P99</td>" in patient and "<td>abnormal</td>" in patient
    assert "<img" in maps
