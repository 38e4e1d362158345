"""Every feature through every interface, on data that nothing was tuned on, beside the best peer.

Prints one row for each job and size. With --table, prints the table of results/sweep.md.
With --kind, every dense input is float32, a pandas frame or a PyTorch tensor.
A job is a name and a function that prepares the calls: ours, scikit-learn's and SciPy's.
"""

import collections
import math
import time
from functools import partial

import numpy as np
import pandas as pd
from common import arguments, header, peak, row, seconds, timed, versions
from scipy.sparse import csgraph
from scipy.spatial.distance import cdist, squareform
from sklearn import datasets, decomposition, manifold
from sklearn import metrics as their_metrics
from sklearn.neighbors import kneighbors_graph
from sweep_data import clusters, counts, digits, duplicates, hubs, square, torus

import gpudr

METRICS = "euclidean sqeuclidean manhattan chebyshev minkowski cosine correlation braycurtis"
METRICS = [*METRICS.split(), "jaccard", "hamming", "canberra"]
USUAL = {"PCA": {"n_components": 2}, "ClassicalMDS": {}, "MDS": {}, "Isomap": {"n_neighbors": 10}}
LARGE = 5000  # from here on, the peers of quadratic methods take minutes and gigabytes


def as_torch(X):
    import torch

    return torch.from_numpy(X)


KINDS = {"float32": lambda X: X.astype(np.float32), "pandas": pd.DataFrame, "torch": as_torch}
everywhere = None  # the kind that --kind gives to every dense input


def pair(name, **options):
    """Our estimator and scikit-learn's, with its best settings."""
    options = USUAL[name] | options
    theirs = getattr(decomposition if name == "PCA" else manifold, name)(**options)
    if "n_jobs" in theirs.get_params():
        theirs.set_params(n_jobs=-1)
    return getattr(gpudr, name)(**options), theirs


def made(X):
    """Large inputs are given as functions, so that only one exists at a time."""
    X = X() if callable(X) else X
    is_table = isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype == np.float64
    return KINDS[everywhere](X) if everywhere and is_table else X


def fitting(name, X, method="fit_transform", peer=True, **options):
    X = made(X)
    peer = peer and (name == "PCA" or X.shape[0] < LARGE)
    return [partial(getattr(model, method), X) for model in pair(name, **options)[: 1 + peer]]


def using(name, X, method, *rows, **options):
    models = [model for model in pair(name, **options) if hasattr(model, method)]
    models = models if name == "PCA" or X.shape[0] < LARGE else models[:1]
    return [partial(getattr(model.fit(made(X)), method), *map(made, rows)) for model in models]


def alone(model, X, **fit):
    return [partial(model.fit, made(X), **{name: made(value) for name, value in fit.items()})]


def calls(functions, *args, **options):
    return [partial(function, *map(made, args), **options) for function in functions]


def estimators(data, new):
    X = data["digits"]
    for name in USUAL:
        for label, given in data.items():
            has_peer = label != "counts" or "MDS" not in name
            yield f"{name}, {label}", partial(fitting, name, given, peer=has_peer)
        for kind, make in KINDS.items():
            yield f"{name}, digits, {kind}", partial(fitting, name, partial(make, X))
        yield f"{name}.fit", partial(fitting, name, X, "fit")
        yield f"{name}, 20 components", partial(fitting, name, X, n_components=20)
        yield f"{name}.transform, one row", partial(using, name, X, "transform", new[:1])
        yield f"{name}.transform, many rows", partial(using, name, X, "transform", new)


def pca(data, rng):
    X, words, many = data["digits"], data["counts"], {"n_components": 20}
    yield "PCA, all components", partial(fitting, "PCA", X, n_components=None)
    yield "PCA, counts, 20 components", partial(fitting, "PCA", words, **many)
    yield "PCA, square", partial(fitting, "PCA", partial(square, len(X), rng))
    yield "PCA.transform, counts", partial(using, "PCA", words, "transform", words)
    scores = X[:, :20].copy()
    yield "PCA.inverse_transform", partial(using, "PCA", X, "inverse_transform", scores, **many)
    yield "PCA.score", partial(using, "PCA", X, "score", X, **many)
    classes = gpudr.PCA, decomposition.IncrementalPCA
    twice = [lambda X, cls=cls: cls(5).partial_fit(X).partial_fit(X) for cls in classes]
    yield "PCA.partial_fit", partial(calls, twice, X)


def isomap(data):
    T, n = data["torus"], len(data["torus"])
    fit = partial(fitting, "Isomap")
    for k in (5, 50):
        for label in ("torus", "digits"):
            yield f"Isomap, {label}, {k} neighbours", partial(fit, data[label], n_neighbors=k)
    yield "Isomap, clusters, 20 components", partial(fit, data["clusters"], n_components=20)
    yield "Isomap, counts, manhattan", partial(fit, data["counts"], metric="manhattan")
    yield "Isomap, radius", partial(fit, T, n_neighbors=None, radius=math.sqrt(600 / n))
    for method in ("D", "FW") if n < LARGE else ("D",):
        yield f"Isomap, path_method={method}", partial(fit, T, path_method=method)
    relaxing = gpudr.Isomap(n_neighbors=10, path_method="relax")
    yield "Isomap, path_method=relax", partial(alone, relaxing, T)
    yield "Isomap, 64 landmarks", partial(alone, gpudr.Isomap(n_neighbors=10, n_landmarks=64), T)
    yield "Isomap.reconstruction_error", partial(using, "Isomap", T, "reconstruction_error")


def scaling(data):
    X, n = data["digits"], len(data["digits"])
    table = partial(gpudr.pairwise_distances, X, metric="manhattan")

    def condensed():
        return squareform(table(), checks=False)

    def incomplete():
        D = table()
        D[(np.arange(n)[:, None] * np.arange(n)) % 7 == 1] = np.nan
        return D

    for name in ("Isomap", "ClassicalMDS", "MDS"):
        for metric, given in (("manhattan", X), ("cosine", X), ("precomputed", table)):
            yield f"{name}, {metric}", partial(fitting, name, given, metric=metric)
    classical = partial(gpudr.ClassicalMDS, metric="manhattan")
    yield "ClassicalMDS, condensed", partial(alone, classical(metric="precomputed"), condensed)
    yield "ClassicalMDS, 64 landmarks", partial(alone, classical(n_landmarks=64), X)
    for correction in ("lingoes", "cailliez"):
        yield f"ClassicalMDS, {correction}", partial(alone, classical(correction=correction), X)
    yield "MDS, missing pairs", partial(alone, gpudr.MDS(metric="precomputed"), incomplete)
    yield "MDS, weights", partial(alone, gpudr.MDS(), X, weights=table)
    yield "MDS, Sammon", partial(alone, gpudr.MDS(weighting="sammon"), X)
    if n < LARGE:
        for label in ("clusters", "duplicates"):
            options = {"peer": n < 1000, "metric_mds": False}
            yield f"MDS, non-metric, {label}", partial(fitting, "MDS", data[label], **options)
        yield "smacof", partial(calls, (gpudr.smacof, manifold.smacof), table, random_state=0)


def functions(data, rng):
    X, n = data["digits"], len(data["digits"])
    both = gpudr.pairwise_distances, their_metrics.pairwise_distances

    def distances(A, metric, in_scipy=False):
        A, params = made(A), {"p": 3} if metric == "minkowski" else {}
        name = "cityblock" if metric == "manhattan" else metric
        # At most 2,000 rows, so that the result stays small.
        return calls((*both, cdist)[: 2 + in_scipy], A[:2000], A, name, **params)

    for metric in METRICS:
        A = X > 8 if metric == "jaccard" else X
        yield f"pairwise_distances, {metric}", partial(distances, A, metric, in_scipy=True)
    for kind, make in KINDS.items():
        yield f"pairwise_distances, {kind}", partial(distances, partial(make, X), "euclidean")
    for metric in ("cosine", "manhattan"):
        yield f"pairwise_distances, counts, {metric}", partial(distances, data["counts"], metric)

    def paths(graph, directed):
        options = {"directed": directed, "indices": np.arange(min(n, 2000))}
        ours, theirs = calls((gpudr.shortest_path, csgraph.shortest_path), graph, **options)
        return ours, None, theirs

    graphs = {"hubs": hubs(n, rng), "torus": kneighbors_graph(data["torus"], 8, mode="distance")}
    for label, graph in graphs.items():
        yield f"shortest_path, {label}", partial(paths, graph, False)
        yield f"shortest_path, {label}, directed", partial(paths, graph, True)

    Y = gpudr.PCA(2).fit_transform(X)
    trust = (gpudr.metrics.trustworthiness, manifold.trustworthiness)[: 1 + (n < LARGE)]
    yield "trustworthiness", partial(calls, trust, X, Y)
    for measure in ("continuity", "stress", "residual_variance"):
        yield measure, partial(calls, [getattr(gpudr.metrics, measure)], X, Y)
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

        return lambda: [call]

    pca = gpudr.PCA().fit(X)
    yield "plot.embedding", drawn(lambda: gpudr.plot.embedding(Y, np.arange(len(Y)) % 10))
    yield "plot.compare", drawn(lambda: gpudr.plot.compare(X, {"PCA": Y}))
    yield "plot.scree", drawn(lambda: gpudr.plot.scree(pca))
    yield "plot.shepard", drawn(lambda: gpudr.plot.shepard(X, Y))


def jobs(n):
    rng = np.random.default_rng(1)
    data = {make.__name__: make(n, rng) for make in (clusters, torus, duplicates, digits, counts)}
    classics = {150: {"iris": datasets.load_iris().data}}
    classics[500] = {"S-curve": datasets.make_s_curve(500, noise=0.1, random_state=42)[0]}
    yield from estimators(data | classics.get(n, {}), digits(min(n, 1000), rng) + 0.5)
    yield from pca(data, rng)
    yield from isomap(data)
    yield from scaling(data)
    yield from functions(data, rng)


def measure(calls):
    """Each call's median time. Short calls take turns, so that a slow spell meets them all."""
    times = []
    for call in calls:
        start = time.perf_counter()
        call and call()
        times.append([time.perf_counter() - start])
    for turn in range(3):
        for call, found in zip(calls, times, strict=True):
            if call and found[0] < (0.3 if turn else 1.5):  # a long call is its own warm-up
                found.append(timed(call, 0.04, warm=False)[0])
    return [
        call and np.median(found[1:] or found) for call, found in zip(calls, times, strict=True)
    ]


def cell(ours, scikit_learn=None, scipy=None):
    ratios = [f"{scikit_learn / ours:.1f}×"] if scikit_learn else []
    if scipy and scipy < (scikit_learn or math.inf):
        ratios.append(f"SciPy {scipy / ours:.1f}×")
    return seconds(ours) + (f" ({', '.join(ratios)})" if ratios else "")


if __name__ == "__main__":
    sizes = {"type": int, "nargs": "+", "default": [150, 500, 2000, 20_000]}
    flag, kind = {"action": "store_true"}, {"choices": KINDS}
    args = arguments(__doc__, ("--sizes", sizes), ("--table", flag), ("--kind", kind))
    everywhere = args.kind
    print(versions())
    header("job", "n", "gpudr", "best peer", "ratio", "peak memory")
    cells = collections.defaultdict(dict)
    for n in args.sizes:
        for name, prepare in jobs(n):
            again = everywhere and name.endswith(tuple(KINDS))
            if any(part in name for part in args.only.split("|")) and not again:
                prepared, start = prepare(), time.perf_counter()
                size = f"{peak(prepared[0]) / 1e6:.3g} MB"  # also compiles whatever it needs
                first = time.perf_counter() - start
                if first > 1.5 and n > LARGE:
                    ours, *theirs = first, *measure(prepared[1:])
                else:
                    ours, *theirs = measure(prepared)
                best = min(filter(None, theirs), default=None)
                beside = (seconds(best), f"{best / ours:.2f}") if best else ("", "")
                row(name, n, seconds(ours), *beside, size)
                cells[name] |= {n: cell(ours, *theirs), "peak": size}
                del prepared
    if args.table:
        print()
        header("job", *(f"n={n:,}" for n in args.sizes), "peak at the largest")
        for name, found in cells.items():
            row(name, *(found.get(n, "") for n in args.sizes), found["peak"])
