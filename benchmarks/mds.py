"""Stress MDS beside s_gd2, scikit-learn, vegan and smacof: how low it ends, and how soon.

    python benchmarks/mds.py --data FOLDER --fashion FOLDER --cache peers.json

The first folder holds data/ (RNAseq_N3k.npy from SQuaD-MDS, and the graphs of s_gd2) and
reference/ (vegan.json and smacof.json). Rows whose files are absent are left out, and so are
vegan's other tables where R or vegan is. Sets marked "held out" played no part in tuning.
"""

import json
import shutil
import statistics
import subprocess
from functools import partial
from pathlib import Path

import numpy as np
import s_gd2
import scipy.sparse as sp
from common import arguments, fashion, header, peak, roll, row, seconds, timed, versions
from scipy.sparse.csgraph import connected_components, shortest_path
from scipy.spatial.distance import pdist, squareform
from sklearn import datasets, manifold
from sklearn.preprocessing import scale

import gpudr

SEEDS = range(3)
GRAPHS = "CSphd", "1138_bus", "dwt_1005", "USPowerGrid"
VEGAN_TABLES = "mite", "BCI", "sipoo", "pyrifos"
META_MDS = """
suppressMessages(library(vegan)); data({0}); d <- vegdist({0}); set.seed(1)
cat(sprintf("%.17g", c(metaMDS(d, k={1}, try=100, trymax=100, trace=0)$stress, d)))
"""


def remembered(key, compute):
    """A peer's result, which is the same in every run."""
    path = args.cache
    known = json.loads(path.read_text()) if path and path.exists() else {}
    if key not in known:
        known[key] = compute()
        if path:
            path.write_text(json.dumps(known))
    return known[key]


def once(call):
    return timed(call, budget=0, warm=False)


def report(name, value, target):
    """`target` is a bound such as "<= 1.001"."""
    sign, bound = target.split()[:2]
    met = value <= float(bound) if sign == "<=" else value >= float(bound)
    row(name, f"{value:.5g}", target, "yes" if met else "NO")


def clusters(sizes, n_features, spread, seed):
    box = -spread, spread
    return datasets.make_blobs(list(sizes), n_features, center_box=box, random_state=seed)[0]


def images(start, stop):
    return fashion(args.fashion, stop)[start:]


def point_sets():
    if args.data:
        yield "RNAseq", lambda: np.load(args.data / "data" / "RNAseq_N3k.npy")[:, :-1]
    if args.fashion:
        yield "images", partial(images, 0, 3000)
        yield "other images, held out", partial(images, 60_000, 62_000)
    yield "digits", lambda: datasets.load_digits().data
    yield "wine", lambda: scale(datasets.load_wine().data)
    yield "breast cancer", lambda: scale(datasets.load_breast_cancer().data)
    yield "12 even clusters", partial(clusters, [150] * 12, 20, 10, 0)
    yield "30 even clusters", partial(clusters, [40] * 30, 30, 5, 1)
    yield "9 uneven clusters", partial(clusters, [900, 400, 200, 100, 50, 25, 12, 6, 3], 20, 10, 2)
    yield "20 uneven clusters", partial(clusters, 400 // np.arange(1, 21), 10, 6, 3)
    yield "normal cloud", lambda: np.random.default_rng(0).normal(size=(1200, 20))
    yield "diabetes, held out", lambda: scale(datasets.load_diabetes().data)
    yield "iris, held out", lambda: scale(datasets.load_iris().data)
    yield "standardised digits, held out", lambda: scale(datasets.load_digits().data)
    yield "Swiss roll, held out", partial(roll, 1500)
    yield "8 even clusters, held out", partial(clusters, [200] * 8, 50, 3, 4)
    yield "16 even clusters, held out", partial(clusters, [100] * 16, 8, 10, 5)
    yield "15 uneven clusters, held out", partial(clusters, 600 // np.arange(1, 16), 30, 8, 6)
    yield "11 uneven clusters, held out", partial(clusters, 2 ** np.arange(11), 15, 10, 7)


def raw_stress(d, Y, w=1.0):
    return float(np.sum(w * (pdist(Y) - d) ** 2))


def metric_stress(name, make):
    X = make().astype(np.float64)
    d = pdist(X)

    def peer():
        return [raw_stress(d, s_gd2.mds_direct(len(X), d, random_seed=seed)) for seed in SEEDS]

    theirs = statistics.median(remembered(name, peer))
    ours = raw_stress(d, gpudr.MDS().fit_transform(X))
    report(f"{name}: of s_gd2's", ours / theirs, "<= 1.001")


def reference(name):
    return json.loads((args.data / "reference" / f"{name}.json").read_text())


def community(table, k):
    """The best stress of 100 metaMDS starts, and the Bray-Curtis distances."""
    if table not in VEGAN_TABLES:
        stored = reference("vegan")[table]
        return stored[f"nmds{k}"]["best_of_100"], pdist(stored["data"]["values"], "braycurtis")
    command = ["Rscript", "-e", META_MDS.format(table, k)]
    best, *d = remembered(f"{table} {k}", lambda: subprocess.check_output(command).decode()).split()
    return float(best), np.array(d, float)


def has_vegan():
    command = ["Rscript", "-e", "library(vegan)"]
    return shutil.which("Rscript") and not subprocess.run(command, capture_output=True).returncode


def non_metric_stress(name, table, k):
    best, d = community(table, k)
    model = gpudr.MDS(k, metric="precomputed", metric_mds=False).fit(d)
    report(f"{name}: of metaMDS's", model.stress_ / best, "<= 1.002")


def transformed_stress(name, table, transformation):
    stored = reference("smacof")[table]
    theirs, target = {"interval": ("interval", 1.01), "spline": ("mspline", 1.03)}[transformation]
    model = gpudr.MDS(metric="precomputed", transformation=transformation).fit(stored["distances"])
    report(f"{name}: of smacof's", model.stress_ / stored[theirs]["stress1"], f"<= {target}")


def read_graph(name):
    """Its largest component, without loops."""
    i, j = np.loadtxt(args.data / "data" / f"{name}.txt", int, usecols=(0, 1)).T
    graph = sp.csr_array((i != j, (i, j)), shape=(max(i.max(), j.max()) + 1,) * 2)
    graph = graph + graph.T
    labels = connected_components(graph)[1]
    largest = labels == np.bincount(labels).argmax()
    return graph[largest][:, largest].astype(np.float64)


def graph_layout(name, graph_name):
    graph = read_graph(graph_name)
    d = squareform(shortest_path(graph))
    i, j = (ends.astype(np.int32) for ends in sp.triu(graph).nonzero())

    def peer():
        return [raw_stress(d, s_gd2.layout(i, j, random_seed=seed), d**-2) for seed in SEEDS]

    theirs = statistics.median(remembered(name, peer))
    model = gpudr.MDS(metric="shortest_path", weighting="elastic")
    ours = raw_stress(d, model.fit_transform(graph), d**-2)
    report(f"{name}: of s_gd2's stress", ours / theirs, "<= 1.005")


def beside(name, ours, peers):
    """`peers` has a name, a call and the least ratio for each."""
    our_time = timed(ours)[0]
    for peer, call, least in peers:
        their_time = remembered(f"seconds of {peer}", lambda call=call: once(call)[0])
        times = f"{seconds(our_time)} against {seconds(their_time)}"
        report(f"{name}: times faster than {peer} ({times})", their_time / our_time, f">= {least}")


def graph_time(name):
    graph = read_graph("USPowerGrid")
    i, j = (ends.astype(np.int32) for ends in sp.triu(graph).nonzero())
    model = gpudr.MDS(metric="shortest_path", weighting="elastic")
    beside(name, partial(model.fit, graph), [("s_gd2's layout", partial(s_gd2.layout, i, j), 5)])


def table_time(name, n, least, **options):
    D = squareform(pdist(images(0, n)))
    shared = {"metric": "precomputed", "metric_mds": options.pop("metric_mds", True)}
    theirs = manifold.MDS(init="classical_mds", n_init=1, n_jobs=-1, **shared)
    peers = [(f"scikit-learn at {n:,}", partial(theirs.fit, D), least)]
    if shared["metric_mds"] and not options:
        peers.append(("s_gd2", partial(s_gd2.mds_direct, n, squareform(D)), 10))
    beside(name, partial(gpudr.MDS(**shared, **options).fit, D), peers)


def small_time(name, **options):
    X = datasets.load_digits().data[:150]
    report(f"{name}: seconds", timed(partial(gpudr.MDS(**options).fit, X))[0], "<= 0.5")


def large_time(name):
    """To compare with an older release, run this row with that one on PYTHONPATH."""
    X, new = np.split(images(0, 22_000), [20_000])
    gpudr.MDS().fit(X[:5000]).transform(new[:100])
    fit_time, model = once(partial(gpudr.MDS().fit, X))
    row(f"{name}: seconds (stress {model.stress_:.6g})", f"{fit_time:.3g}", "0.2.0's", "")
    new_time = timed(partial(model.transform, new), warm=False)[0]
    report(f"{name}: transform of 2,000, as a share of the fit", new_time / fit_time, "<= 0.15")


def landmark_stress(name):
    X = images(0, 20_000)
    Y = gpudr.MDS(n_landmarks=1000).fit_transform(X)
    exact = remembered(name, lambda: gpudr.MDS().fit(X).stress_)
    report(f"{name}: of the exact fit's", gpudr.metrics.stress(X, Y) / exact, "<= 1.02")


def million(name):
    X = clusters([50_000] * 20, 50, 3, 0)
    model = gpudr.MDS(n_landmarks=1000)
    model.fit(X[::200])
    T = remembered(
        "T", lambda: once(partial(manifold.Isomap(n_neighbors=10, n_jobs=-1).fit, roll(10_000)))[0]
    )
    taken, size = once(partial(peak, partial(model.fit, X)))
    report(f"{name}: T ({seconds(taken)}, T is {seconds(T)})", taken / T, "<= 2")
    report(f"{name}: GB with the input", (size + X.nbytes) / 1e9, "<= 2")


def rows():
    for name, make in point_sets():
        yield f"metric stress, {name}", partial(metric_stress, make=make)
    tables = ("dune", "varespec") * bool(args.data) + VEGAN_TABLES * bool(has_vegan())
    for table in tables:
        for k in (2, 3):
            yield f"ordinal stress, {table}, {k}-D", partial(non_metric_stress, table=table, k=k)
    yield "time, 150 points", small_time
    yield "time, 150 points, non-metric", partial(small_time, metric_mds=False)
    yield "a million points, 1,000 landmarks", million
    if args.data:
        for table in ("eurodist", "dune_bray"):
            for kind in ("interval", "spline"):
                run = partial(transformed_stress, table=table, transformation=kind)
                yield f"{kind} stress, {table}", run
        for graph in GRAPHS:
            yield f"graph layout, {graph}", partial(graph_layout, graph_name=graph)
        yield "time, layout of USPowerGrid", graph_time
    if args.fashion:
        yield "time, table of 3,000", partial(table_time, n=3000, least=50)
        yield "time, table of 3,000, n_init=1", partial(table_time, n=3000, least=100, n_init=1)
        yield (
            "time, table of 1,000, non-metric",
            partial(table_time, n=1000, least=25, metric_mds=False),
        )
        yield "20,000 images, exact", large_time
        yield "20,000 images, 1,000 landmarks", landmark_stress


if __name__ == "__main__":
    args = arguments(
        __doc__,
        ("--data", {"type": Path, "help": "the folder that holds data/ and reference/"}),
        ("--cache", {"type": Path, "help": "a file that keeps the peers' stresses and times"}),
    )
    print(versions())
    header("row", "measured", "target", "met")
    for name, run in rows():
        if args.only in name:
            run(name)
