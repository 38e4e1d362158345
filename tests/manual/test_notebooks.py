"""Run as a script, this executes the notebooks that are named and stores their outputs."""

import base64
import io
import json
import os
import re
import sys
import tempfile
from pathlib import Path

import nbformat
import pytest
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpecManager
from nbclient import NotebookClient
from PIL import Image

import gpudr

NOTEBOOKS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def execute(path):
    """In an empty folder, with this interpreter and this gpudr, whatever kernels are installed."""
    notebook = nbformat.read(path, 4)
    search = [str(Path(gpudr.__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
    env = {name: value for name, value in os.environ.items() if name != "MPLBACKEND"}
    env["PYTHONPATH"] = os.pathsep.join(search)
    with tempfile.TemporaryDirectory() as folder:
        # With nowhere to look, "python3" is the running interpreter.
        specs = KernelSpecManager(kernel_dirs=[])
        manager = AsyncKernelManager(kernel_name="python3", kernel_spec_manager=specs)
        client = NotebookClient(
            notebook, manager, timeout=600, record_timing=False, coalesce_streams=True
        )
        return client.execute(cwd=folder, env=env | {"IPYTHONDIR": folder}, cleanup_kc=True)


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def outputs(notebook):
    return [output for cell in code_cells(notebook) for output in cell.outputs]


def pictures(notebook):
    return sum("image/png" in output.get("data", {}) for output in outputs(notebook))


def store(path):
    """Pictures get a palette, which takes a third of the room."""
    notebook = execute(path)
    for data in (output.get("data", {}) for output in outputs(notebook)):
        if "image/png" in data:
            image = Image.open(io.BytesIO(base64.b64decode(data["image/png"]))).convert("RGB")
            file = io.BytesIO()
            image.quantize(256, Image.Quantize.MAXCOVERAGE).save(file, "png", optimize=True)
            data["image/png"] = base64.b64encode(file.getvalue()).decode()
    nbformat.write(notebook, path)


def test_all_are_found():
    assert [path.name[0] for path in NOTEBOOKS] == list("123456")


@each_notebook
def test_runs_without_a_warning(path):
    notebook = execute(path)
    assert [output.text for output in outputs(notebook) if output.get("name") == "stderr"] == []
    assert pictures(notebook) == pictures(nbformat.read(path, 4)) > 0


@each_notebook
def test_is_stored_small_and_clean_with_its_outputs(path):
    notebook = nbformat.read(path, 4)
    nbformat.validate(notebook)
    cells = code_cells(notebook)
    assert 'BACKEND = "auto"' in cells[0].source
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    assert not any(cell.metadata for cell in cells)
    assert path.stat().st_size < 250_000
    for output in outputs(notebook):
        output.get("data", {}).pop("image/png", None)
    assert not re.search(r"/(home|Users|tmp|work|root)/|site-packages", json.dumps(notebook))


if __name__ == "__main__":
    for name in sys.argv[1:]:
        store(name)
