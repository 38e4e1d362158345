"""Walks each size in small steps across the thresholds between routes, and prints every jump.

A jump is a change in time between neighbouring steps, up or down, by a factor of more than two and
by more than 5 ms. The steps are so small that the work itself grows by less than that. Both steps
of a jump are timed again before it is reported.
"""

import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from common import arguments, header, row, s_curve, seconds, versions
from scipy.spatial.distance import pdist, squareform

from gpudr import MDS, PCA, ClassicalMDS, Isomap, KernelPCA

JUMP = 2
NEGLIGIBLE_SECONDS = 0.005


class Walk(NamedTuple):
    name: str
    steps: Sequence[float]
    job: Callable  # from a step to an estimator and its data


def steps(first, last, ratio=1.3):
    count = round(np.log(last / first) / np.log(ratio)) + 1
    values = np.geomspace(first, last, count)
    return np.unique(values.round().astype(int)).tolist() if first >= 1 else values.tolist()


def table(n, d, noise=0.0, dtype=np.float64):
    """The variance of column j is 1 / j, plus the square of the noise."""
    X = np.random.default_rng(0).random((n, d), dtype) - 0.5
    X *= np.sqrt(12 * (1 / np.arange(1, d + 1) + noise**2))
    return X


def sparse(n, d, density):
    X = sp.random_array((n, d), density=density, format="csr", rng=0)
    X.data *= (1 + X.indices) ** -0.25
    return X


def sheet(n, d=3, noise=0.02):
    """An S-curve, turned at random into d dimensions."""
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(d, 3)))[0]
    return s_curve(n, noise) @ rotation.T


def distances(n):
    return squareform(pdist(table(n, 20), "cityblock"))


def pca_walks():
    yield "n, 20 features", steps(3000, 10**6, 1.5), lambda n: (PCA(2), table(n, 20))
    yield "n, 2,000 features", steps(30, 8000), lambda n: (PCA(10), table(n, 2000))
    yield "features, n=200,000", steps(4, 64), lambda d: (PCA(2), table(200_000, d))
    yield "features, n=4,000", steps(60, 6000), lambda d: (PCA(10), table(4000, d))
    yield "features, n=300", steps(100, 30_000, 1.5), lambda d: (PCA(10), table(300, d))
    yield "components, 3,000 x 800", steps(1, 800, 1.5), lambda k: (PCA(k), table(3000, 800))
    yield "components, 400 x 5,000", steps(3, 400, 1.5), lambda k: (PCA(k), table(400, 5000))
    single = partial(table, 3000, 2000, dtype=np.float32)
    yield "components, 3,000 x 2,000 float32", steps(2, 400, 1.5), lambda k: (PCA(k), single())
    yield "noise, 3,000 x 2,000 float32", steps(0.05, 5, 1.6), lambda s: (PCA(10), single(s))
    yield (
        "density, 500 x 8,000",
        steps(0.002, 0.5, 1.5),
        lambda p: (PCA(20), sparse(500, 8000, p)),
    )
    yield "sparse, features", steps(50, 5000), lambda d: (PCA(10), sparse(8000, d, 0.01))
    yield "sparse, components", steps(2, 400, 1.5), lambda k: (PCA(k), sparse(5000, 1500, 0.01))


def classical_walks():
    of_table = partial(ClassicalMDS, metric="precomputed")
    of_points = partial(ClassicalMDS, metric="manhattan")
    yield "n, table", steps(100, 4000), lambda n: (of_table(), distances(n))
    yield "n, points", steps(100, 6000), lambda n: (of_points(), table(n, 20))
    yield "features", steps(2, 500, 1.5), lambda d: (of_points(), table(1500, d))
    with_landmarks = partial(of_points, n_landmarks=200)
    yield "n, landmarks", steps(300, 200_000, 1.5), lambda n: (with_landmarks(), table(n, 20))
    yield "components", steps(1, 200, 1.5), lambda k: (of_table(k), distances(1200))
    yield "noise", steps(0.05, 5, 1.6), lambda s: (of_points(), table(1500, 100, s))


def kernel_walks():
    rbf = partial(KernelPCA, kernel="rbf")
    yield "n", steps(100, 8000), lambda n: (rbf(2), table(n, 20))
    yield "features", steps(2, 500, 1.5), lambda d: (rbf(2), table(1500, d))
    yield "components", steps(1, 200, 1.5), lambda k: (rbf(k), table(1200, 20))


def mds_walks():
    yield "n", steps(100, 8000), lambda n: (MDS(), sheet(n))
    yield "n, one start", steps(100, 3000), lambda n: (MDS(n_init=1), sheet(n))
    yield "n, non-metric", steps(50, 800), lambda n: (MDS(metric_mds=False), sheet(n))
    yield "n, landmarks", steps(400, 50_000, 1.5), lambda n: (MDS(n_landmarks=300), sheet(n))
    yield "features", steps(3, 500, 1.6), lambda d: (MDS(), sheet(900, d))
    yield "components", steps(1, 16), lambda k: (MDS(k), table(500, 100))
    yield "noise", steps(0.01, 1, 1.6), lambda s: (MDS(), sheet(900, noise=s))


def isomap_walks():
    isomap = partial(Isomap, n_neighbors=10)
    yield "n", steps(100, 50_000), lambda n: (isomap(), sheet(n))
    yield "n, solid", steps(100, 16_000), lambda n: (isomap(), table(n, 10))
    yield "n, landmarks", steps(1000, 400_000, 1.5), lambda n: (isomap(n_landmarks=64), sheet(n))
    yield "features", steps(3, 500, 1.5), lambda d: (isomap(), sheet(5000, d))
    yield "features, solid", steps(2, 60), lambda d: (isomap(), table(5000, d))
    yield "components", steps(1, 100, 1.5), lambda k: (isomap(n_components=k), sheet(2000))
    yield "neighbours", steps(6, 150), lambda k: (isomap(n_neighbors=k), sheet(3000))
    yield "noise", steps(0.005, 0.5, 1.6), lambda s: (isomap(), sheet(15_000, noise=s))


def walks():
    groups = {
        "PCA": pca_walks,
        "ClassicalMDS": classical_walks,
        "KernelPCA": kernel_walks,
        "stress MDS": mds_walks,
        "Isomap": isomap_walks,
    }
    for estimator, group in groups.items():
        for name, *others in group():
            yield Walk(f"{estimator}: {name}", *others)


def best_time(walk, step, repeats):
    estimator, X = walk.job(step)
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        estimator.fit_transform(X)
        times.append(time.perf_counter() - start)
    return min(times)


def is_jump(before, after, times):
    ratio = times[after] / times[before]
    is_large = abs(times[after] - times[before]) > NEGLIGIBLE_SECONDS
    return is_large and not 1 / JUMP <= ratio <= JUMP


def jumps(walk, times):
    for before, after in pairwise(walk.steps):
        if is_jump(before, after, times):  # perhaps only a kernel's loading, or a busy core
            for step in (before, after):
                times[step] = min(times[step], best_time(walk, step, repeats=2))
        if is_jump(before, after, times):
            yield f"{before:g} to {after:g}: {seconds(times[before])} to {seconds(times[after])}"


if __name__ == "__main__":
    args = arguments(__doc__, ("--all", {"action": "store_true", "help": "print every time"}))
    print(versions())
    header("walk", "steps", "jumps")
    for walk in walks():
        if args.only in walk.name:
            times = {step: best_time(walk, step, repeats=1) for step in walk.steps}
            found = "; ".join(jumps(walk, times)) or "none"
            shown = walk.steps if args.all else (walk.steps[0], walk.steps[-1])
            row(walk.name, ", ".join(f"{at:g}: {seconds(times[at])}" for at in shown), found)
