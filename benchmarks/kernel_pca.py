"""Kernel PCA with an RBF kernel and 10 components: its speed on images, and its memory at scale.

Errors are those of the coordinates against scikit-learn's ARPACK, which iterates to rounding.
Pixels have 256 levels, which gpudr multiplies exactly in float32. Standardised ones do not.
"""

from functools import partial

import numpy as np
from common import arguments, difference, fashion, header, peak, row, seconds, timed, versions
from sklearn import decomposition
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import scale

import gpudr

OPTIONS = {"n_components": 10, "kernel": "rbf", "random_state": 0}
PROMISED = {"float64": 1e-6, "float32": 1e-3}  # the error of coordinates


def beside_scikit_learn(X, solvers, dtypes):
    """A solver is of equal accuracy if it keeps gpudr's promise."""

    def theirs(solver, X):
        model = decomposition.KernelPCA(**OPTIONS, eigen_solver=solver)
        return model.fit_transform(X)

    exact = theirs("arpack", X)
    header("dtype", "n", "solver", "time", "error", "equally accurate", "time over gpudr's")
    for dtype in dtypes:
        typed = X.astype(dtype)
        calls = {"gpudr": partial(gpudr.KernelPCA(**OPTIONS).fit_transform, typed)}
        calls |= {solver: partial(theirs, solver, typed) for solver in solvers}
        times = {}
        for name, call in calls.items():
            times[name], Y = timed(call, warm=name == "gpudr")
            error = difference(Y, exact)
            cells = (
                seconds(times[name]),
                f"{error:.0e}",
                "yes" if error <= PROMISED[dtype] else "no",
            )
            row(dtype, f"{len(X):,}", name, *cells, f"{times[name] / times['gpudr']:.2f}")


def under_a_limit(n, limit="2GB"):
    """Noisy clusters. The residual |Ku - λu| / λ is that of some rows, from scikit-learn's K."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 50)) / 2 + rng.normal(size=(20, 50))[rng.integers(20, size=n)]
    model = gpudr.KernelPCA(**OPTIONS)
    model.fit(X[:1000])  # loads the kernels
    with gpudr.config_context(memory_limit=limit):
        time, size = timed(lambda: peak(lambda: model.fit(X)), budget=0, warm=False)
    U = model.eigenvectors_
    # Differences between rows of KU need no centring.
    steps = np.diff(rbf_kernel(X[:200], X) @ U, axis=0) / model.eigenvalues_
    error = difference(steps, np.diff(U[:200], axis=0))
    header("n", "features", "memory_limit", "time", "peak memory", "residual")
    row(f"{n:,}", 50, limit, seconds(time), f"{size / 1e6:.0f} MB", f"{error:.0e}")


if __name__ == "__main__":
    args = arguments(
        __doc__,
        ("--scale", {"type": float, "default": 1.0, "help": "multiply every n by this"}),
        ("--dense", {"action": "store_true", "help": "also time scikit-learn's dense solver"}),
    )
    print(versions())
    solvers = ["arpack", "randomized", *["dense"] * args.dense]
    if args.fashion:
        images = fashion(args.fashion, round(10_000 * args.scale)) / 255
        if args.only in "pixels":
            print("\nPixels over 255.\n")
            beside_scikit_learn(images, solvers, PROMISED)
        if args.only in "standardised":
            print("\nEach pixel standardised.\n")
            beside_scikit_learn(scale(images), solvers, ["float64"])
    else:
        print("The images need --fashion FOLDER.")
    if args.only in "memory":
        print()
        under_a_limit(round(100_000 * args.scale))
