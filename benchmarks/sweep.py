"""Every feature through every interface, on data that nothing was tuned on, beside the best peer.

Prints one row for each job and size. With --table, prints the summary that the docs hold.
"""

import collections
import math
import time
from functools import partial

import numpy as np
import pandas as pd
import scipy.sparse as sp
from common import arguments, header, peak, row, seconds, timed, versions
from scipy.sparse import csgraph
from scipy.spatial.distance import cdist, squareform
from sklearn import decomposition, manifold
from sklearn import metrics as their_metrics
from sklearn.datasets import load_digits, make_blobs
from sklearn.neighbors import kneighbors_graph

import gpudr

METRICS = "euclidean sqeuclidean manhattan chebyshev minkowski cosine correlation braycurtis"
METRICS = [*METRICS.split(), "jaccard", "hamming", "canberra"]


def clusters(n, rng):
    return make_blobs(n, 30, centers=8, cluster_std=4, random_state=1)[0]


def torus(n, rng):
    a, b = rng.uniform(0, 2 * np.pi, (2, n))
    return np.c_[(3 + np.cos(a)) * np.cos(b), (2.5 + np.cos(a)) * np.sin(b), np.sin(a)]


def duplicates(n, rng):
    return np.round(rng.normal(size=(n, 4)) * [2, 1.5, 1, 0.5])


def digits(n, rng):
    images = load_digits().data
    return images[np.arange(n) % len(images)] + rng.normal(size=(n, 64)) * (n > len(images))


def counts(n, rng):
    words = (rng.zipf(1.3, (n, 40)) + 200 * rng.integers(0, 3, (n, 1))) % 2000
    ends = np.repeat(np.arange(n), 40).astype(np.int32), words.ravel().astype(np.int32)
    return sp.csr_array((np.ones(words.size), ends), shape=(n, 2000))


def hubs(n, rng):
    """Each vertex links to three earlier ones, most often the very first."""
    tails = np.repeat(np.arange(1, n), 3).astype(np.int32)
    heads = (tails * rng.random(len(tails)) ** 3).astype(np.int32)
    return sp.csr_array((rng.uniform(0.1, 1, len(tails)), (tails, heads)), shape=(n, n))


def as_torch(X):
    import torch

    return torch.from_numpy(X)


KINDS = {"float32": lambda X: X.astype(np.float32), "pandas": pd.DataFrame, "torch": as_torch}


def pair(name, **options):
    """Our estimator and scikit-learn's, with its best settings."""
    theirs = getattr(decomposition if name == "PCA" else manifold, name)(**options)
    if "n_jobs" in theirs.get_params():
        theirs.set_params(n_jobs=-1)
    return getattr(gpudr, name)(**options), theirs


def fitting(name, X, method="fit_transform", **options):
    return tuple(lambda model=model: getattr(model, method)(X) for model in pair(name, **options))


def alone(model, X, **fit):
    return lambda: model.fit(X, **fit), None


def jobs(n):
    """Yields a name, and a function that makes our call and the peer's (None if there is none).

    Where the peer would take many minutes or most of the memory, `slow` leaves it out.
    """
    rng = np.random.default_rng(1)
    data = {make.__name__: make(n, rng) for make in (clusters, torus, duplicates, digits, counts)}
    X, T, new = data["digits"], data["torus"], digits(min(n, 1000), rng) + 0.5
    large = n > 5000

    def slow(calls):
        return (calls[0], None) if large else calls

    def using(name, method, rows, has_peer=True, **options):
        models = pair(name, **options)[: 1 + has_peer]
        calls = [partial(getattr(model.fit(X), method), rows) for model in models]
        return (*calls, None)[:2]

    def table():
        return gpudr.pairwise_distances(X, metric="manhattan")

    options = {"PCA": {"n_components": 2}, "ClassicalMDS": {}, "MDS": {}}
    options["Isomap"] = {"n_neighbors": 10}
    for name, usual in options.items():
        limit = (lambda calls: calls) if name == "PCA" else slow
        inputs = data | {f"digits, {kind}": make for kind, make in KINDS.items()}
        for label, given in inputs.items():

            def fit(name=name, given=given, usual=usual, limit=limit):
                calls = fitting(name, given(X) if callable(given) else given, **usual)
                return (calls[0], None) if sp.issparse(given) and "MDS" in name else limit(calls)

            yield f"{name}, {label}", fit
        yield f"{name}.fit", lambda n=name, u=usual, limit=limit: limit(fitting(n, X, "fit", **u))
        wide = usual | {"n_components": 20}
        yield f"{name}, 20 components", lambda n=name, w=wide, f=limit: f(fitting(n, X, **w))
        peer = name == "PCA" or (name == "Isomap" and not large)
        for label, rows in (("one row", new[:1]), ("many rows", new)):
            yield (
                f"{name}.transform, {label}",
                lambda a=(name, "transform", rows, peer), u=usual: using(*a, **u),
            )
    yield "PCA, all components", lambda: fitting("PCA", X)
    yield (
        "PCA.inverse_transform",
        lambda: using("PCA", "inverse_transform", X[:, :20].copy(), n_components=20),
    )
    yield "PCA.score", lambda: using("PCA", "score", X, n_components=20)
    yield (
        "PCA.partial_fit",
        lambda: [
            lambda m=m: m(5).partial_fit(X).partial_fit(X)
            for m in (gpudr.PCA, decomposition.IncrementalPCA)
        ],
    )

    for k in (5, 50):
        for label in ("torus", "digits"):
            yield (
                f"Isomap, {label}, {k} neighbours",
                lambda k=k, d=data[label]: slow(fitting("Isomap", d, n_neighbors=k)),
            )
    radius = math.sqrt(600 / n)
    yield "Isomap, radius", lambda: slow(fitting("Isomap", T, n_neighbors=None, radius=radius))
    for method in ("D", "FW")[: 2 - large]:
        yield (
            f"Isomap, path_method={method}",
            lambda m=method: slow(fitting("Isomap", T, n_neighbors=10, path_method=m)),
        )
    yield (
        "Isomap, path_method=relax",
        lambda: alone(gpudr.Isomap(n_neighbors=10, path_method="relax"), T),
    )
    for metric in ("manhattan", "cosine"):
        for name in ("Isomap", "ClassicalMDS", "MDS"):
            yield (
                f"{name}, {metric}",
                lambda a=name, m=metric: slow(fitting(a, X, metric=m, **options[a])),
            )
    for name in ("Isomap", "ClassicalMDS", "MDS"):
        yield (
            f"{name}, precomputed",
            lambda a=name: slow(fitting(a, table(), metric="precomputed", **options[a])),
        )
    yield (
        "ClassicalMDS, condensed",
        lambda: alone(gpudr.ClassicalMDS(metric="precomputed"), squareform(table(), checks=False)),
    )
    yield "Isomap, 64 landmarks", lambda: alone(gpudr.Isomap(n_neighbors=10, n_landmarks=64), T)
    yield (
        "ClassicalMDS, 64 landmarks",
        lambda: alone(gpudr.ClassicalMDS(metric="l1", n_landmarks=64), X),
    )
    for correction in ("lingoes", "cailliez"):
        yield (
            f"ClassicalMDS, {correction}",
            lambda c=correction: alone(gpudr.ClassicalMDS(metric="l1", correction=c), X),
        )

    def incomplete():
        D = table()
        D[(np.arange(n)[:, None] * np.arange(n)) % 7 == 1] = np.nan
        return alone(gpudr.MDS(metric="precomputed"), D)

    yield "MDS, missing pairs", incomplete
    yield "MDS, weights", lambda: alone(gpudr.MDS(), X, weights=table())
    yield "MDS, Sammon", lambda: alone(gpudr.MDS(weighting="sammon"), X)
    if not large:
        for label in ("clusters", "duplicates"):
            ours, theirs = fitting("MDS", data[label], metric_mds=False)
            calls = ours, theirs if n < 1000 else None
            yield f"MDS, non-metric, {label}", lambda calls=calls: calls
        yield (
            "smacof",
            lambda: [partial(f, table(), random_state=0) for f in (gpudr.smacof, manifold.smacof)],
        )

    some = slice(2000)  # so that the result stays small
    for metric in METRICS:

        def distances(metric=metric):
            params, A = (
                {"p": 3} if metric == "minkowski" else {},
                X > 8 if metric == "jaccard" else X,
            )
            name = "cityblock" if metric == "manhattan" else metric
            peers = (
                lambda: their_metrics.pairwise_distances(A[some], A, metric, **params),
                lambda: cdist(A[some], A, name, **params),
            )
            best = min(peers, key=lambda call: timed(call, 0.05, warm=False)[0])
            return lambda: gpudr.pairwise_distances(A[some], A, metric, **params), best

        yield f"pairwise_distances, {metric}", distances
    sources = np.arange(min(n, 2000))
    for label, graph in (
        ("hubs", hubs(n, rng)),
        ("torus", kneighbors_graph(T, 8, mode="distance")),
    ):
        for directed in (False, True):
            functions = gpudr.shortest_path, csgraph.shortest_path
            calls = [
                lambda f=f, g=graph, d=directed: f(g, directed=d, indices=sources)
                for f in functions
            ]
            yield f"shortest_path, {label}{', directed' * directed}", lambda calls=calls: calls

    Y = gpudr.PCA(2).fit_transform(X)
    yield (
        "trustworthiness",
        lambda: slow([lambda m=m: m.trustworthiness(X, Y) for m in (gpudr.metrics, manifold)]),
    )
    for measure in ("continuity", "stress", "residual_variance"):
        yield measure, lambda m=measure: (lambda: getattr(gpudr.metrics, m)(X, Y), None)
    yield (
        "Isomap.reconstruction_error",
        lambda: (
            [m.fit(T).reconstruction_error for m in pair("Isomap", n_neighbors=10)[: 2 - large]]
            + [None]
        )[:2],
    )
    yield from plots(X, Y)


def plots(X, Y):
    import matplotlib

    matplotlib.use("Agg")
    from matplotlib import pyplot

    def drawn(draw):
        def call():
            draw()
            pyplot.gcf().canvas.draw()
            pyplot.close("all")

        return lambda: (call, None)

    pca = gpudr.PCA().fit(X)
    yield "plot.embedding", drawn(lambda: gpudr.plot.embedding(Y, np.arange(len(Y)) % 10))
    yield "plot.compare", drawn(lambda: gpudr.plot.compare(X, {"PCA": Y}))
    yield "plot.scree", drawn(lambda: gpudr.plot.scree(pca))
    yield "plot.shepard", drawn(lambda: gpudr.plot.shepard(X, Y))


def measure(call):
    """A long call is its own warm-up."""
    start = time.perf_counter()
    call()
    first = time.perf_counter() - start
    return first if first > 1.5 else timed(call, 0.15, warm=False)[0]


if __name__ == "__main__":
    sizes = {"type": int, "nargs": "+", "default": [150, 500, 2000, 20_000]}
    args = arguments(__doc__, ("--sizes", sizes), ("--table", {"action": "store_true"}))
    print(versions())
    header("job", "n", "gpudr", "peer", "ratio", "peak memory")
    cells = collections.defaultdict(dict)
    for n in args.sizes:
        for name, make in jobs(n):
            if any(part in name for part in args.only.split("|")):
                ours, theirs = make()
                start = time.perf_counter()
                size = f"{peak(ours) / 1e6:.3g} MB"  # also compiles whatever it needs
                first = time.perf_counter() - start
                our_time = first if first > 1.5 and n > 5000 else measure(ours)
                their_time = theirs and measure(theirs)
                ratio = f"{their_time / our_time:.1f}" if theirs else ""
                row(name, n, seconds(our_time), seconds(their_time) if theirs else "", ratio, size)
                cells[name][n] = seconds(our_time) + (f" ({ratio}×)" if theirs else "")
                cells[name]["peak"] = size
    if args.table:
        print()
        header("job", *(f"n={n:,}" for n in args.sizes), "peak at the largest")
        for name, found in cells.items():
            row(name, *(found.get(n, "") for n in args.sizes), found["peak"])
