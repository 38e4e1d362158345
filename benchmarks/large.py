"""Isomap at sizes that scikit-learn cannot hold. Each job runs once, in a process of its own."""

import math
import multiprocessing
import resource
import time
from contextlib import suppress
from functools import partial
from unittest import mock

import numpy as np
import scipy.sparse as sp
from common import arguments, fashion, header, roll, row, s_curve, seconds, timed, versions
from scipy.linalg import orthogonal_procrustes
from scipy.sparse.csgraph import dijkstra
from sklearn import manifold
from sklearn.neighbors import kneighbors_graph

import gpudr

ROLLS = {"clean Swiss roll": partial(roll, noise=0), "noisy Swiss roll": roll}
GROWTH_SIZES = 100_000, 300_000


def cube(n):
    return np.random.default_rng(0).random((n, 3))


def equation_error(X, model):
    """B Y = Y Λ on sampled rows, with scikit-learn's graph and SciPy's Dijkstra."""
    rows = np.random.default_rng(0).choice(len(X), 50, replace=False)
    graph = kneighbors_graph(X, 10, mode="distance", n_jobs=-1)
    Y = model.embedding_
    # Y is centred, so only a constant is missing from each column, and it cancels here.
    misfit = (
        dijkstra(graph, directed=False, indices=rows) ** 2 @ Y / -2 / model.eigenvalues_ - Y[rows]
    )
    return np.abs(misfit - misfit.mean(axis=0)).max() / np.abs(Y).max()


def peak_memory():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def timed_fit(model, X):
    start = time.perf_counter()
    with suppress(StopIteration), gpudr.config_context(progress=False):
        model.fit_transform(X)
    return time.perf_counter() - start


def whole_fit(make, n, limit=None, landmarks=None):
    X = make(n)
    model = gpudr.Isomap(n_neighbors=10, n_landmarks=landmarks)
    model.fit(X[:6000])  # loads the kernels
    with gpudr.config_context(memory_limit=limit):
        elapsed = timed_fit(model, X)
    return elapsed, peak_memory(), "" if landmarks else f"{equation_error(X, model):.0e}"


def graph_and_hierarchy(make, n):
    """What the host does before a GPU can start: a fit that ends where scaling would begin."""
    X = make(n)
    model = gpudr.Isomap(n_neighbors=10).fit(X[:6000])
    with mock.patch("gpudr._algorithms.isomap.scale_distances", side_effect=StopIteration):
        return timed_fit(model, X), peak_memory(), ""


def all_jobs(images, shrink):
    """By name. Each returns its time, its peak memory and its error."""
    jobs = {}

    def add(name, function, make, n, **options):
        jobs[name.format(n=f"{n // shrink:,}")] = partial(function, make, n // shrink, **options)

    for noise in (0.02, 0.05):
        name = f'S-curve, noise {noise}, {{n}}, memory_limit="2GB"'
        add(name, whole_fit, partial(s_curve, noise=noise), 100_000, limit="2GB")
    add("solid cube, {n}", whole_fit, cube, 30_000)
    for name, make in ROLLS.items():
        for n in GROWTH_SIZES:
            add(f"exact, {name}, {{n}}", whole_fit, make, n)
    add("128 landmarks, noisy Swiss roll, {n}", whole_fit, roll, 1_000_000, landmarks=128)
    for n in (100_000, 1_000_000):
        name = "clean Swiss roll"
        add(f"graph and hierarchy, {name}, {{n}}", graph_and_hierarchy, ROLLS[name], n)
    if images:
        add("images, {n}", whole_fit, partial(fashion, images), 70_000)
    return jobs


def print_growth(results):
    for name in ROLLS:
        times = [result[0] for job, result in results.items() if job.startswith(f"exact, {name}")]
        if len(times) == 2:
            power = math.log(times[1] / times[0]) / math.log(GROWTH_SIZES[1] / GROWTH_SIZES[0])
            print(f"The time for the {name} grows as n^{power:.2f}.")


def print_chain(n):
    rng = np.random.default_rng(0)
    chain = sp.diags_array(rng.uniform(0.1, 1, n - 1), offsets=1, format="csr")
    sources = rng.choice(n, min(n, 2048), replace=False)
    header(f"2,048 scattered sources on a chain of {n:,}", "gpudr", "SciPy")
    for directed in (False, True):
        calls = gpudr.shortest_path, dijkstra
        times = [timed(partial(f, chain, directed=directed, indices=sources))[0] for f in calls]
        row("one way" if directed else "undirected", *map(seconds, times))


def landmark_errors(name, X):
    exact, cells = gpudr.Isomap(n_neighbors=10).fit_transform(X), []
    for count in (32, 128, 512):
        errors = []
        for seed in range(5):
            Y = gpudr.Isomap(n_neighbors=10, n_landmarks=count, random_state=seed).fit_transform(X)
            errors.append(np.linalg.norm(Y @ orthogonal_procrustes(Y, exact)[0] - exact))
        cells.append(f"{np.mean(errors) / np.linalg.norm(exact):.2%}")
    row(name, *cells)


if __name__ == "__main__":
    args = arguments(
        __doc__,
        ("--shrink", {"type": int, "default": 1, "help": "divide each size by this, for a trial"}),
        ("--T", {"type": float, "help": "the seconds that an earlier run measured for T"}),
    )
    print(versions())
    results = {}
    for name, job in all_jobs(args.fashion, args.shrink).items():
        if args.only in name:
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                results[name] = pool.apply(job)
    if results:
        # Last, since a child's peak memory starts from its parent's.
        peer = manifold.Isomap(n_neighbors=10, n_jobs=-1)
        T = args.T or timed(lambda: peer.fit_transform(s_curve(10_000)), warm=False)[0]
        print(f"T, scikit-learn on a noisy S-curve of 10,000: {seconds(T)}")
        header(
            "job", "time", "in T", "peak memory of the process", "error in the eigenvalue equation"
        )
        for name, (elapsed, size, error) in results.items():
            row(name, seconds(elapsed), f"{elapsed / T:.2f}", f"{size / 1e9:.2f} GB", error)
        print_growth(results)
    if args.only in "chain":
        print()
        print_chain(30_000 // args.shrink)
    if args.only in "error":
        print()
        n = 10_000 // args.shrink
        header(f"error of landmarks, n={n:,}", 32, 128, 512)
        landmark_errors("Swiss roll", roll(n))
        if args.fashion:
            landmark_errors("images", fashion(args.fashion, n))
