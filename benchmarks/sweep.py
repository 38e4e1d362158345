"""Every feature through every interface, on data that nothing was tuned on, beside the best peer.

Prints a row for each job and size as it goes, and with --table rewrites results/sweep.md.
--once only makes each of our calls, which fills the kernel cache. To try them on the emulated GPU:

    tests/emulator/run python benchmarks/sweep.py --once --sizes 60 --backend cupy

A job is a name and a function that prepares the calls: ours, and then any peers'.
"""

# ruff: noqa: B023  (each job is prepared before its loop moves on)

import collections
import math
import pickle
import statistics
import sys
import time
import traceback
from contextlib import redirect_stdout
from functools import cache, partial
from pathlib import Path

import matplotlib
import networkx as nx
import numpy as np
import pandas as pd
import sweep_data
from common import arguments, header, peak, row, seconds, versions
from matplotlib import pyplot
from numba.core import event
from scipy import spatial
from scipy.sparse import csgraph
from sklearn import decomposition, manifold, neighbors
from sklearn import metrics as their_metrics
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sweep_data import KINDS, TABLES, named

import gpudr
from gpudr import metrics, plot

METRICS = "euclidean sqeuclidean cityblock chebyshev minkowski cosine correlation braycurtis"
METRICS = [*METRICS.split(), "jaccard", "hamming", "canberra"]
# Each estimator's usual options, and the number of points up to which its peer takes seconds.
USUAL = {
    "PCA": ({"n_components": 2}, math.inf),
    "KernelPCA": ({"n_components": 2, "kernel": "rbf", "gamma": 1e-3}, 2000),
    "ClassicalMDS": ({}, 2000),
    "MDS": ({}, 500),
    "Isomap": ({"n_neighbors": 10}, 2000),
}
LARGE = 5000  # from here on, jobs that need several n x n arrays are left out
ROWS = 2000  # at most, in a result that has a column for each point

RESULTS = Path(__file__).parent / "results" / "sweep.md"
PREFACE = """# Every feature

`python benchmarks/sweep.py --table`, on the [usual machine](../../docs/performance.md).
{}.

A cell is the time of the whole public call: the median of several, or one run if it takes over 0.4
s. In brackets is the time of scikit-learn or SciPy, whichever is quicker, over ours. There is none
where neither has the feature, where the peer takes many seconds, or where only the kind of input
differs from a row above. Jobs that need several n × n arrays are left out at the largest size.

The data is that of `sweep_data.py`. "Tall" has 20 n rows, and "wide" 200 rows of n features.
`pairwise_distances` computes at most 2,000 rows, `shortest_path` 500, and "many rows" are at most
1,000.
"""


def models(name, n, **options):
    """Our estimator and, if it is quick enough, scikit-learn's with its best settings."""
    usual, most = USUAL[name]
    ours = getattr(gpudr, name)(**usual | options)
    if n > most:
        return [ours]
    theirs = getattr(decomposition if "PCA" in name else manifold, name)(**usual | options)
    return [ours, theirs.set_params(**dict.fromkeys({"n_jobs"} & set(theirs.get_params()), -1))]


def fit(name, X, **options):
    return calls([model.fit_transform for model in models(name, X.shape[0], **options)], X)


def alone(name, X, weights=None, **options):
    """A fit that scikit-learn does not have."""
    model = getattr(gpudr, name)(**USUAL[name][0] | options)
    return [partial(model.fit_transform, X, **({} if weights is None else {"weights": weights}))]


def calls(functions, *args, **options):
    return [partial(function, *args, **options) for function in functions]


def methods(fitted, method, *args):
    return calls([getattr(model, method) for model in fitted if hasattr(model, method)], *args)


def interfaces(data, new):
    X, n = data["digits"], len(data["digits"])
    for name in USUAL:
        for label in ("clusters", "torus", "duplicates", "digits", "counts"):
            run = alone if label == "counts" and "MDS" in name else fit
            yield f"{name}, {label}", lambda: run(name, data[label])
        for kind, make in KINDS.items():  # the row above has the peer
            yield f"{name}, digits, {kind}", lambda: alone(name, make(X))
        yield f"{name}, 20 components", lambda: fit(name, X, n_components=20)
        piped = lambda: [make_pipeline(StandardScaler(), m) for m in models(name, n)]  # noqa: E731
        yield f"{name}, in a Pipeline", lambda: methods(piped(), "fit_transform", X)
        fitted = cache(lambda: [m.fit(X) for m in models(name, n) if hasattr(m, "transform")])
        yield f"{name}.transform, one row", lambda: methods(fitted(), "transform", new[:1])
        yield f"{name}.transform, many rows", lambda: methods(fitted(), "transform", new)
        yield f"{name}, pickled and read", lambda: [partial(round_trip, m) for m in fitted()]


def round_trip(model):
    return pickle.loads(pickle.dumps(model))


def pca(data):
    X, words = data["tall"], data["counts"]
    for label in ("tall", "square"):
        yield f"PCA, {label}", lambda: fit("PCA", data[label])
    wide = data["square"][:, :200].T.copy()
    yield "PCA, wide", lambda: fit("PCA", wide, n_components=30)
    yield "PCA, wide, 99999", lambda: fit("PCA", sweep_data.with_code(wide), n_components=30)
    for kind, make in KINDS.items():
        yield f"PCA, tall, {kind}", lambda: fit("PCA", make(X))
    yield "PCA, tall, all components", lambda: fit("PCA", X, n_components=None)
    yield "PCA, tall, 90% of the variance", lambda: fit("PCA", X, n_components=0.9)
    yield "PCA, counts, 20 components", lambda: fit("PCA", words, n_components=20)
    for label, scaler in (("tall", StandardScaler()), ("counts", StandardScaler(with_mean=False))):
        theirs = partial(make_pipeline(scaler, decomposition.PCA(2)).fit_transform, data[label])
        yield f"PCA, {label}, scale", lambda: [*alone("PCA", data[label], scale=True), theirs]

    def using(method, X, *rows):
        return methods([m.fit(X) for m in models("PCA", 0, n_components=20)], method, *rows)

    yield "PCA.transform, counts", lambda: using("transform", words, words)
    yield "PCA.transform, tall", lambda: using("transform", X, X)
    yield "PCA.inverse_transform, tall", lambda: using("inverse_transform", X, X[:, :20].copy())
    yield "PCA.score, tall", lambda: using("score", X, X)
    classes = gpudr.PCA, decomposition.IncrementalPCA
    twice = [lambda X, cls=cls: cls(5).partial_fit(X).partial_fit(X) for cls in classes]
    yield "PCA.partial_fit", lambda: calls(twice, data["digits"])


def kernel_pca(data):
    X, n = data["digits"], len(data["digits"])
    for kernel in ("linear", "cosine", "poly"):
        yield f"KernelPCA, {kernel}", lambda: fit("KernelPCA", X, kernel=kernel)
    yield "KernelPCA, laplacian", lambda: alone("KernelPCA", X, kernel="laplacian")
    table = partial(their_metrics.pairwise.rbf_kernel, X, gamma=1e-3)
    yield "KernelPCA, precomputed", lambda: fit("KernelPCA", table(), kernel="precomputed")
    if n < LARGE:
        yield "KernelPCA, chi2", lambda: alone("KernelPCA", data["species"], kernel="chi2")
        yield "KernelPCA, all components", lambda: fit("KernelPCA", X, n_components=None)
        yield "KernelPCA, with the inverse", lambda: fit("KernelPCA", X, fit_inverse_transform=True)


def isomap(data):
    T, n = data["torus"], len(data["torus"])
    for k in (5, 50):
        yield f"Isomap, torus, {k} neighbours", lambda: fit("Isomap", T, n_neighbors=k)
    yield (
        "Isomap, clusters, 20 components",
        lambda: fit("Isomap", data["clusters"], n_components=20),
    )
    yield "Isomap, counts, manhattan", lambda: fit("Isomap", data["counts"], metric="manhattan")
    yield "Isomap, radius", lambda: fit("Isomap", T, n_neighbors=None, radius=math.sqrt(600 / n))
    for method in ("D", "FW", "relax") if n < LARGE else ("relax",):
        yield f"Isomap, path_method={method}", lambda: alone("Isomap", T, path_method=method)
    for label in ("torus", "digits"):
        yield f"Isomap, {label}, pruned", lambda: alone("Isomap", data[label], prune_shortcuts=True)
    stored = {"metric": "precomputed", "n_neighbors": None}
    yield "Isomap, graph", lambda: alone("Isomap", data["mesh"], **stored)
    fitted = cache(lambda: [model.fit(T) for model in models("Isomap", n)])
    for method in ("reconstruction_error", "residual_variance"):
        yield f"Isomap.{method}", lambda: methods(fitted(), method)


def scaling(data):
    X, n = data["digits"], len(data["digits"])
    table = partial(gpudr.pairwise_distances, X, metric="manhattan")
    given = {"metric": "precomputed"}
    for name in ("Isomap", "ClassicalMDS", "MDS"):
        for metric in ("manhattan", "cosine"):
            yield f"{name}, {metric}", lambda: fit(name, X, metric=metric)
        yield f"{name}, table", lambda: fit(name, table(), **given)
        yield f"{name}, 50 landmarks", lambda: alone(name, X, metric="manhattan", n_landmarks=50)
    for form, make in TABLES.items():
        if n < LARGE or "pairs" not in form:
            yield (
                f"ClassicalMDS, table, {form}",
                lambda: alone("ClassicalMDS", make(table()), **given),
            )
    for metric, params in (
        ("braycurtis", {}),
        ("hellinger", {}),
        ("aitchison", {"pseudocount": 1}),
    ):
        options = {"metric": metric, "metric_params": params}
        yield f"ClassicalMDS, {metric}", lambda: alone("ClassicalMDS", data["species"], **options)
    variants = [("ClassicalMDS", {"n_components": None}), ("MDS", {"n_init": 1})]
    variants += [("MDS", {"weighting": "sammon"}), ("MDS", {"transformation": "interval"})]
    if n < LARGE:
        variants += [("MDS", {"transformation": "spline"})]
        for change in {"correction": "lingoes"}, {"correction": "cailliez"}, {"n_components": None}:
            variants += [("ClassicalMDS", {"metric": "manhattan", **change})]
    for name, options in variants:
        label = ", ".join(f"{key}={value}" for key, value in options.items())
        yield f"{name}, {label}", lambda: alone(name, X, **options)
    layout = {"metric": "shortest_path", "weighting": "elastic"}
    yield "MDS, layout of a mesh", lambda: alone("MDS", data["mesh"], **layout)
    if n < LARGE:
        yield (
            "MDS, layout of hubs, networkx",
            lambda: alone("MDS", nx.Graph(data["hubs"]), **layout),
        )
        yield "MDS, missing pairs", lambda: alone("MDS", sweep_data.incomplete(table()), **given)
        yield "MDS, weights", lambda: alone("MDS", X, weights=table())
        for label in ("clusters", "duplicates"):
            yield f"MDS, non-metric, {label}", lambda: fit("MDS", data[label], metric_mds=False)
        both = (gpudr.smacof, manifold.smacof)[: 1 + (n <= USUAL["MDS"][1])]
        yield "smacof", lambda: calls(both, table(), random_state=0)


def distances(data):
    X, n = data["digits"], len(data["digits"])
    three = gpudr.pairwise_distances, their_metrics.pairwise_distances, spatial.distance.cdist

    def between(A, metric, peers):
        params = {"p": 3} if metric == "minkowski" else {}
        peers = 0 if n > LARGE and metric in ("minkowski", "jaccard", "canberra") else peers
        return calls(three[: 1 + peers], A[:ROWS], A, metric, **params)

    for metric in METRICS:
        A = X > 8 if metric == "jaccard" else X
        yield f"pairwise_distances, {metric}", lambda: between(A, metric, 1 + (n < LARGE))
    for kind, make in KINDS.items():
        yield f"pairwise_distances, {kind}", lambda: between(make(X), "euclidean", 1)
    for metric in ("cosine", "manhattan"):
        yield f"pairwise_distances, counts, {metric}", lambda: between(data["counts"], metric, 1)
    yield "pairwise_distances, haversine", lambda: between(data["torus"][:, 1:] / 3, "haversine", 1)

    both = gpudr.kneighbors_graph, partial(neighbors.kneighbors_graph, mode="distance", n_jobs=-1)
    for label in ("clusters", "torus", "duplicates", "digits", "counts"):
        yield f"kneighbors_graph, {label}", lambda: calls(both, data[label], 10)
    for metric in ("cosine", "manhattan"):
        yield f"kneighbors_graph, {metric}", lambda: calls(both, X, 10, metric=metric)

    paths = gpudr.shortest_path, csgraph.shortest_path
    for label in ("hubs", "mesh"):
        for way in ("undirected", "directed"):
            options = {"directed": way == "directed", "indices": np.arange(min(n, ROWS // 4))}
            yield f"shortest_path, {label}, {way}", lambda: calls(paths, data[label], **options)


def around_a_map(data):
    X, n = named(data["digits"]), len(data["digits"])
    model = gpudr.PCA(2).set_output(transform="pandas").fit(X)
    Y = model.transform(X)
    groups = pd.Series(np.arange(n) % 10, Y.index, "category")[::-1]
    trust = (metrics.trustworthiness, manifold.trustworthiness)[: 1 + (n < LARGE)]
    yield "trustworthiness", lambda: calls(trust, X, Y)
    for measure in ("continuity", "stress", "residual_variance"):
        yield measure, lambda: calls([getattr(metrics, measure)], X, Y)
    if n < LARGE:
        yield "stress, non-metric", lambda: calls([metrics.stress], X, Y, metric_mds=False)
    tall = data["tall"][:, :3].copy(), data["tall"][:, 3:6].copy()
    yield "procrustes, tall", lambda: calls((gpudr.procrustes, spatial.procrustes), *tall)
    yield "procrustes, by name", lambda: calls([gpudr.procrustes], Y, Y[::-1])
    variables = X.iloc[:, 18:23].assign(group=groups)
    yield "fit_variables", lambda: calls([gpudr.fit_variables], Y, variables, permutations=999)

    def drawn(function, *args, **options):
        def call():
            function(*args, **options)
            pyplot.gcf().canvas.draw()
            pyplot.close("all")

        return lambda: [call]

    yield "plot.embedding", drawn(plot.embedding, Y, groups)
    yield (
        "plot.embedding, ellipses, hulls",
        drawn(plot.embedding, Y, groups, ellipses=True, hulls=True),
    )
    yield "plot.embedding, edges", drawn(plot.embedding, Y.to_numpy(), edges=data["mesh"])
    yield "plot.embedding, 100 labels", drawn(plot.embedding, Y[:100], labels=True)
    yield "plot.compare", drawn(plot.compare, X, {"PCA": model})
    yield "plot.scree", drawn(plot.scree, model)
    yield "plot.shepard", drawn(plot.shepard, X, Y)
    yield "plot.biplot", lambda: drawn(plot.biplot, model, X, groups)()
    yield "plot.interactive", lambda: [lambda: plot.interactive(Y, groups).to_json()]


def jobs(n):
    rng = np.random.default_rng(1)
    data = {make.__name__: make(n, rng) for make in sweep_data.SETS}
    yield from interfaces(data, sweep_data.digits(min(n, 1000), rng) + 0.5)
    for family in (pca, kernel_pca, isomap, scaling, distances, around_a_map):
        yield from family(data)


def median_time(call):
    """The first call warms up, unless it is long. Short ones repeat for a twentieth of a second."""
    times = []
    while len(times) < 2 or sum(times[1:]) < 0.05:
        with event.install_recorder("numba:compile") as compilations:
            start = time.perf_counter()
            call()
            times.append(time.perf_counter() - start)
        if times[-1] > 0.4 and not compilations.buffer:
            break
    return statistics.median(times[1:] or times)


def measure(name, n, ours, *peers):
    """Prints the job's row, and returns its cells of the table."""
    memory = {"peak": f"{peak(ours) / 1e6:.3g} MB"} if n < LARGE else {}
    taken = median_time(ours)
    best = min(map(median_time, peers), default=None)
    time.sleep(0.1 * bool(peers))  # until their BLAS threads have stopped spinning
    row(name, n, seconds(taken), *((seconds(best), f"{best / taken:.2f}") if best else ("", "")))
    return {n: seconds(taken) + (f" ({best / taken:.1f}×)" if best else ""), **memory}


if __name__ == "__main__":
    flag = {"action": "store_true"}
    sizes = {"type": int, "nargs": "+", "default": [300, 2000, 10_000]}
    backend = {"default": "numpy"}
    options = ("--sizes", sizes), ("--backend", backend), ("--table", flag), ("--once", flag)
    args = arguments(__doc__, *options)
    gpudr.set_config(backend=args.backend)
    matplotlib.use("Agg")
    print(versions())
    header("job", "n", "gpudr", "best peer", "ratio")
    cells, failed = collections.defaultdict(dict), []
    for n in args.sizes:
        for name, prepare in jobs(n):
            if not any(part in name for part in args.only.split("|")):
                continue
            try:
                if args.once:
                    prepare()[0]()
                    row(name, n, "ran", "", "")
                else:
                    cells[name] |= measure(name, n, *prepare())
            except Exception:  # the other rows are still wanted
                traceback.print_exc()
                failed.append(f"{name}, n={n}")
    if args.table:
        with RESULTS.open("w", encoding="utf-8") as file, redirect_stdout(file):
            traced = max((n for n in args.sizes if n < LARGE), default=0)
            print(PREFACE.format(versions()))
            header("job", *(f"n={n:,}" for n in args.sizes), f"peak memory at {traced:,}")
            for name, found in cells.items():
                row(name, *(found.get(column, "") for column in [*args.sizes, "peak"]))
    sys.exit(f"Failed: {'; '.join(failed)}" if failed else 0)
