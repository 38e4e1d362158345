"""Isomap at sizes that scikit-learn cannot hold. Each job runs once, in a process of its own."""

import multiprocessing
import resource
import time

import numpy as np
from common import arguments, fashion, header, row, seconds, timed, versions
from scipy.linalg import orthogonal_procrustes
from scipy.sparse.csgraph import dijkstra
from sklearn import manifold
from sklearn.datasets import make_s_curve, make_swiss_roll
from sklearn.neighbors import kneighbors_graph

import gpudr


def roll(n):
    return make_swiss_roll(n, noise=0.05, random_state=0)[0]


def s_curve(n, noise):
    return make_s_curve(n, noise=noise, random_state=0)[0]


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


def job(make, arguments, limit, landmarks):
    X = make(*arguments)
    model = gpudr.Isomap(n_neighbors=10, n_landmarks=landmarks)
    model.fit(X[:6000])  # loads the kernels
    with gpudr.config_context(memory_limit=limit, progress=False):
        start = time.perf_counter()
        model.fit_transform(X)
        elapsed = time.perf_counter() - start
    size = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return elapsed, size, "" if landmarks else f"{equation_error(X, model):.0e}"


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
    args = arguments(__doc__)
    print(versions())
    jobs = {f"Swiss roll, {n:,}": (roll, [n], None, None) for n in (30_000, 100_000, 300_000)}
    for noise in (0.02, 0.05):
        name = f'S-curve, 100,000, noise {noise}, memory_limit="2GB"'
        jobs[name] = s_curve, [100_000, noise], "2GB", None
    jobs["solid cube, 30,000"] = cube, [30_000], None, None
    jobs["Swiss roll, 1,000,000, 128 landmarks"] = roll, [1_000_000], None, 128
    if args.fashion:
        jobs["images, 70,000"] = fashion, [args.fashion, 70_000], None, None
    results = {}
    for name in filter(lambda name: args.only in name, jobs):
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            results[name] = pool.apply(job, jobs[name])
    # Last, since a child's peak memory starts from its parent's.
    peer = manifold.Isomap(n_neighbors=10, n_jobs=-1)
    T = timed(lambda: peer.fit_transform(roll(10_000)), warm=False)[0]
    print(f"T, scikit-learn on a Swiss roll of 10,000: {seconds(T)}")
    header("job", "time", "in T", "peak memory of the process", "error in the eigenvalue equation")
    for name, (elapsed, size, error) in results.items():
        row(name, seconds(elapsed), f"{elapsed / T:.2f}", f"{size / 1e9:.2f} GB", error)
    if not args.only:
        print()
        header("error of landmarks, n=10,000", 32, 128, 512)
        landmark_errors("Swiss roll", roll(10_000))
        if args.fashion:
            landmark_errors("images", fashion(args.fashion, 10_000))
