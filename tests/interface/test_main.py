import os
import subprocess
import sys
from pathlib import Path

import matplotlib.image
import numpy as np
import pytest

import gpudr
from gpudr import __main__ as demo


@pytest.fixture(autouse=True)
def _clean_start(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GPUDR_BACKEND", raising=False)


@pytest.fixture
def quick(monkeypatch):
    iris = demo.datasets()[:1]
    monkeypatch.setattr(demo, "datasets", lambda: iris)
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)


def pretend_gpu(monkeypatch, error):
    """A GPU whose answers are NumPy's, but for this error in Isomap's."""
    real = demo.embed

    def embed(method, data, name):
        Y, seconds = real(method, data, "numpy")
        return Y + (error if (name, method) == ("cupy", "Isomap") else 0), seconds

    monkeypatch.setattr(demo, "gpu_problem", lambda: None)
    monkeypatch.setattr(demo, "embed", embed)


def test_the_command_reports_and_draws_and_compiles_nothing():
    code = (
        "import atexit, runpy, sys;"
        "atexit.register(lambda: print('loaded:', {'numba', 'cupy'} & set(sys.modules)));"
        "runpy.run_module('gpudr', run_name='__main__')"
    )
    path = [str(Path(gpudr.__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
    env = os.environ | {"GPUDR_BACKEND": "numpy", "PYTHONPATH": os.pathsep.join(path)}
    run = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert "Warning" not in run.stderr
    assert f"gpudr {gpudr.__version__}" in run.stdout
    assert f"numpy {np.__version__}" in run.stdout
    assert "Backend: numpy. Why: GPUDR_BACKEND" in run.stdout
    assert "loaded: set()" in run.stdout
    rows = [line.split() for line in run.stdout.splitlines() if line.startswith("  ")]
    assert [row[0] for row in rows] == [*demo.METHODS] * 2
    trust = {row[0]: float(row[2]) for row in rows[4:]}
    assert trust["Isomap"] > 0.99 > trust["PCA"] == trust["ClassicalMDS"]
    assert matplotlib.image.imread("gpudr.png").std() > 0.05


@pytest.mark.usefixtures("quick")
def test_without_a_gpu_or_matplotlib_it_says_why(monkeypatch, capsys):
    monkeypatch.setattr(demo, "gpu_problem", lambda: "the driver\nis absent")
    assert demo.main() == 0
    out = capsys.readouterr().out
    assert "Backend: numpy. Why: the driver is absent." in out
    assert "plot extra" in out
    assert not os.listdir()


def test_a_picture_that_cannot_be_written_is_no_failure(monkeypatch, capsys):
    monkeypatch.setenv("GPUDR_BACKEND", "numpy")
    os.mkdir("gpudr.png")  # unlike a read-only folder, this stops root too
    assert demo.main() == 0
    assert "gpudr.png cannot be written" in capsys.readouterr().out


@pytest.mark.parametrize(("asked", "cause"), [("cupy", "no driver"), ("gpu", "GPUDR_BACKEND")])
def test_an_unusable_backend_is_one_line(asked, cause, monkeypatch, capsys):
    monkeypatch.setenv("GPUDR_BACKEND", asked)
    monkeypatch.setattr("gpudr._runtime.devices.gpu.gpu_problem", lambda: "there is\nno driver")
    assert demo.main() == 2
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert cause in err


@pytest.mark.usefixtures("quick")
@pytest.mark.parametrize(("error", "status"), [(1e-12, 0), (1e-3, 1), (np.nan, 1)])
def test_the_gpu_is_checked_against_numpy(error, status, monkeypatch, capsys):
    pretend_gpu(monkeypatch, error)
    assert demo.main() == status
    out, err = capsys.readouterr()
    assert "a GPU is usable" in out
    assert ("CuPy and NumPy agree" in out) == (status == 0)
    assert err == status * "gpudr: error: CuPy and NumPy differ for Isomap on iris.\n"


@pytest.mark.parametrize("asked", ["auto", "cupy"])
def test_a_real_gpu_agrees(cupy, asked, monkeypatch, capsys):
    monkeypatch.setenv("GPUDR_BACKEND", asked)
    assert demo.main() == 0
    assert "CuPy and NumPy agree" in capsys.readouterr().out


@pytest.mark.parametrize(("argument", "status"), [("--help", 0), ("data.csv", 2)])
def test_arguments_only_bring_the_usage(argument, status, capsys):
    with pytest.raises(SystemExit) as stop:
        demo.main([argument])
    assert stop.value.code == status
    assert "python -m gpudr" in "".join(capsys.readouterr())
