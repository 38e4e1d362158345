"""`python -m gpudr`: run the four methods on built-in data, and check the GPU if there is one."""

import argparse
import platform
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.datasets import load_iris, make_s_curve

from gpudr import MDS, PCA, ClassicalMDS, Isomap, __version__, get_config, metrics, plot
from gpudr._runtime.config import Backend
from gpudr._runtime.devices.device import HOST
from gpudr._runtime.devices.gpu import gpu_problem
from gpudr._runtime.devices.select import select_device
from gpudr._tuning.runtime import GPU_CROSSOVER

PICTURE = "gpudr.png"

# Each with the gap allowed between backends, as a share of the largest coordinate. Rounding can
# end MDS's descent a step earlier or later.
METHODS: dict[str, tuple[Any, float]] = {
    "PCA": (PCA, 1e-6),
    "ClassicalMDS": (ClassicalMDS, 1e-6),
    "MDS": (MDS, 1e-2),
    "Isomap": (Isomap, 1e-6),
}


@dataclass
class Data:
    name: str
    X: np.ndarray
    color: np.ndarray
    n_neighbors: int


def datasets() -> list[Data]:
    iris = load_iris()
    curve, position = make_s_curve(500, noise=0.1, random_state=42)
    return [
        # Fewer neighbours would leave setosa unconnected.
        Data("iris", iris.data, iris.target_names[iris.target], 30),
        Data("S-curve", curve, position, 10),
    ]


def embed(method: str, data: Data, backend: Backend) -> tuple[np.ndarray, float]:
    """The embedding in two dimensions, and the seconds that it took."""
    options = {"n_neighbors": data.n_neighbors} if method == "Isomap" else {}
    estimator = METHODS[method][0](n_components=2, backend=backend, **options)
    start = time.perf_counter()
    return estimator.fit_transform(data.X), time.perf_counter() - start


def choose_backend() -> tuple[Backend, str, bool]:
    """The backend, the reason for it, and whether to compare CuPy with NumPy."""
    asked = get_config()["backend"]
    if asked != "auto":
        select_device(asked, HOST, 0)
        return asked, "GPUDR_BACKEND or set_config asks for it", asked == "cupy"
    if problem := gpu_problem():
        return "numpy", problem, False
    reason = (
        f"a GPU is usable, but 'auto' sends it only jobs of {GPU_CROSSOVER:.0e} operations or "
        "more, and these are smaller"
    )
    return "numpy", reason, True


def versions() -> str:
    found = {"gpudr": __version__, "Python": platform.python_version()}
    found |= {name: version(name) for name in ("numpy", "scipy", "scikit-learn", "numba")}
    # CuPy's distributions have many names, so ask the module, which the probe has loaded.
    if loaded := getattr(sys.modules.get("cupy"), "__version__", None):
        found["cupy"] = loaded
    return ", ".join(f"{name} {number}" for name, number in found.items())


def report(data: Data, backend: Backend) -> dict[str, np.ndarray]:
    heading = f"{data.name}, {data.X.shape[0]} x {data.X.shape[1]}"
    print(f"\n{heading:<18}{'seconds':>9}{'trustworthiness':>17}{'continuity':>12}{'Stress-1':>10}")
    maps = {}
    for method in METHODS:
        Y, seconds = embed(method, data, backend)
        trust = metrics.trustworthiness(data.X, Y, backend=backend)
        kept = metrics.continuity(data.X, Y, backend=backend)
        stress = metrics.stress(data.X, Y, normalized=True, backend=backend)
        print(f"  {method:<16}{seconds:9.3f}{trust:17.4f}{kept:12.4f}{stress:10.4f}")
        maps[method] = Y
    return maps


def disagreements(data: Data, maps: dict[str, np.ndarray], other: Backend) -> list[str]:
    """Run on the `other` backend, and name the methods whose answers differ from `maps`."""
    print(f"\n{data.name + ' on ' + other:<18}{'seconds':>9}{'largest gap':>17}{'allowed':>12}")
    wrong = []
    for method, Y in maps.items():
        again, seconds = embed(method, data, other)
        gap, allowed = np.abs(again - Y).max() / np.abs(Y).max(), METHODS[method][1]
        print(f"  {method:<16}{seconds:9.3f}{gap:17.1e}{allowed:12.0e}")
        if not gap <= allowed:
            wrong.append(f"{method} on {data.name}")
    return wrong


def save_picture(results: list[tuple[Data, dict[str, np.ndarray]]], backend: Backend) -> str:
    """Says what became of the picture."""
    try:
        from matplotlib.figure import Figure  # unlike pyplot's figures, these need no display
    except ImportError:
        return "No picture: Matplotlib is missing. Install gpudr's plot extra for one."
    figure = Figure(figsize=(11, 4.8), layout="constrained")
    for row, (data, maps) in zip(figure.subplots(len(results), len(METHODS)), results, strict=True):
        plot.compare(
            data.X, maps, data.color, ax=row, measures=["trustworthiness"], backend=backend, s=10
        )
        for ax in row:
            ax.set(xlabel="", ylabel="", xticks=[], yticks=[])
        row[0].set_ylabel(data.name, fontsize="large")
    try:
        figure.savefig(PICTURE, dpi=76)
    except OSError as error:
        return f"No picture: {PICTURE} cannot be written here ({error.strerror})."
    return f"Saved {Path(PICTURE).resolve()}"


def main(arguments: Sequence[str] = ()) -> int:
    """Returns the exit status: 1 if the GPU's answers differ, 2 if the backend is unusable."""
    argparse.ArgumentParser(
        prog="python -m gpudr",
        description="Run PCA, classical MDS, stress MDS and Isomap on built-in data, save "
        f"{PICTURE}, and check the GPU's answers against NumPy's if there is one.",
        epilog="GPUDR_BACKEND=auto, numpy or cupy chooses the backend.",
    ).parse_args(arguments)
    try:
        backend, reason, check = choose_backend()
    except (RuntimeError, ValueError) as error:
        print("gpudr: error:", *str(error).split(), file=sys.stderr)
        return 2
    print(versions())
    print(f"Backend: {backend}. Why:", *f"{reason}.".split())
    results = [(data, report(data, backend)) for data in datasets()]
    print("\nIsomap keeps distances along the data, so its stress in straight lines is high.")
    wrong = []
    if check:
        other: Backend = "numpy" if backend == "cupy" else "cupy"
        wrong = [name for data, maps in results for name in disagreements(data, maps, other)]
        print("\nTimes on the GPU include compiling its kernels.")
        if not wrong:
            print("CuPy and NumPy agree.")
    print(save_picture(results, backend))
    if wrong:
        print(f"gpudr: error: CuPy and NumPy differ for {', '.join(wrong)}.", file=sys.stderr)
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
