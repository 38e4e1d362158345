"""Labelled data is read by its labels, and keeps them."""

import pickle
import tracemalloc
from itertools import combinations
from pathlib import Path

import anndata
import dask.dataframe as dd
import matplotlib
import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
import skbio
from matplotlib import pyplot
from matplotlib.colors import to_hex
from scipy.sparse.csgraph import dijkstra
from scipy.spatial.distance import cdist, squareform
from support import METHODS, assert_close, cloud, make, table

import gpudr
from gpudr import MDS, ClassicalMDS, Isomap, metrics, plot
from gpudr._algorithms.tables.labelled import read_table
from gpudr._runtime.inputs.read import read

matplotlib.use("Agg")

N = 14
NAMES = [f"s{i:02}" for i in range(N)]
X = cloud(N, 3)
D = table(X)
FEATURES = pd.DataFrame(X, NAMES, ["u", "v", "w"])
FRAME = pd.DataFrame(D, NAMES, NAMES)
SHUFFLED = [NAMES[i] for i in np.random.default_rng(0).permutation(N)]
PAIRS = pd.DataFrame(
    [(NAMES[i], NAMES[j], D[i, j]) for i, j in combinations(range(N), 2)], columns=["a", "b", "d"]
)
NUMBERED = PAIRS.assign(a=PAIRS.a.map(NAMES.index), b=PAIRS.b.map(NAMES.index))
MEASURES = [getattr(metrics, name) for name in metrics.__all__]

TABLES = {
    "columns in another order": FRAME[SHUFFLED],
    "rows in another order": FRAME.loc[SHUFFLED],
    "pairs": PAIRS,
    "sorted pairs": PAIRS.sort_values("d"),
    "distance first": PAIRS[["d", "a", "b"]],
    "categorical pairs": PAIRS.astype({"a": "category", "b": "category"}),
    "both ways, with the diagonal": FRAME.stack().reset_index(),
    "tuples": list(PAIRS.itertuples(index=False, name=None)),
    "stacked": FRAME.stack(),
    "series": PAIRS.sort_values("d").set_index(["a", "b"]).d,
    "one column": PAIRS.set_index(["a", "b"]),
    "pivot": PAIRS.pivot(index="a", columns="b", values="d"),
    "lower pivot": PAIRS.pivot(index="b", columns="a", values="d"),
    "pivot filled with zeros": PAIRS.pivot(index="a", columns="b", values="d").fillna(0),
    "shuffled triangle": pd.DataFrame(np.tril(D), NAMES, NAMES).loc[SHUFFLED],
    "polars pairs": pl.from_pandas(PAIRS),
    "lazy pairs": pl.from_pandas(PAIRS).lazy(),
    "arrow pairs": pa.table(PAIRS),
    "names in a column": pl.from_pandas(FRAME.loc[SHUFFLED].reset_index()),
    "header only": pd.DataFrame(D, columns=NAMES),
    "index only": pd.DataFrame(D, NAMES),
    "header respelled": pd.DataFrame(D, NAMES, [f"X{name}" for name in NAMES]),
    "scikit-bio": skbio.DistanceMatrix((D + D.T) / 2, NAMES),
}


@pytest.fixture(params=[ClassicalMDS, MDS, Isomap])
def model(request):
    return request.param(metric="precomputed").set_output(transform="pandas")


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


@pytest.mark.parametrize("form", TABLES)
def test_tables_as_tools_write_them(model, form):
    Y = model.fit_transform(TABLES[form])
    assert sorted(Y.index) == NAMES
    assert list(model.sample_names_) == list(Y.index)
    order = [NAMES.index(name) for name in Y.index]
    in_order = D[np.ix_(order, order)]
    assert_close(gpudr.pairwise_distances(TABLES[form], metric="precomputed"), in_order, 1e-14)
    assert_close(Y.to_numpy(), type(model)(metric="precomputed").fit_transform(in_order), 1e-9)
    assert list(pickle.loads(pickle.dumps(model)).sample_names_) == list(Y.index)


@pytest.mark.parametrize(
    "given",
    [
        NUMBERED,
        pd.DataFrame(D, range(1, N + 1), range(1, N + 1)).reset_index(),
        NUMBERED.pivot(index="a", columns="b", values="d"),
        pd.DataFrame(D, range(1, N + 1), [str(i) for i in range(1, N + 1)]).iloc[:, ::-1],
        pd.DataFrame(D, columns=[str(i) for i in range(1, N + 1)]),
        pd.DataFrame(D).iloc[:, ::-1],
        pd.Series(squareform(D, checks=False)),
    ],
)
def test_numbers_as_names(model, given):
    assert_close(model.fit_transform(given).to_numpy(), model.fit_transform(D).to_numpy(), 1e-9)


def test_three_points_in_whole_numbers():
    square = [[0, 3, 4], [3, 0, 5], [4, 5, 0]]
    for given in (
        pd.DataFrame(square),
        pl.DataFrame(square),
        pd.DataFrame([[0, 1, 3], [0, 2, 4], [1, 2, 5]]),
    ):
        assert gpudr.pairwise_distances(given, metric="precomputed").tolist() == square


def test_points_come_in_the_order_of_their_first_mention():
    pairs = pd.DataFrame([("z", "b", 3), ("k", "z", 4), ("b", "k", 5)])
    assert list(ClassicalMDS(metric="precomputed").fit(pairs).sample_names_) == ["z", "b", "k"]


def test_a_list_goes_to_any_backend(xp, model):
    backend = "cupy" if xp.name == "cupy" else "numpy"
    expected = model.fit_transform(D).to_numpy()
    assert_close(model.set_params(backend=backend).fit_transform(PAIRS).to_numpy(), expected)


def test_absent_pairs():
    some = PAIRS.drop([3, 20])
    assert MDS(3, metric="precomputed").fit(some).stress_ < 1e-6
    with pytest.raises(ValueError, match=r"NaN .* row 's09', column 's01'"):
        ClassicalMDS(metric="precomputed").fit(some)


@pytest.mark.parametrize("ends", [["a", "b"], ["b", "a"]])
def test_pairs_that_disagree_are_all_named(model, ends):
    again = PAIRS.loc[[0, 30], [*ends, "d"]].set_axis(["a", "b", "d"], axis=1)
    model.fit(pd.concat([PAIRS, again.assign(d=again.d * 1.0001)]))
    with pytest.raises(ValueError, match=r"2 pair.*'s00' and 's01' have .*; 's02' and 's08' have"):
        model.fit(pd.concat([PAIRS, again.assign(d=again.d * 2)]))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (pd.DataFrame(), "0 sample"),
        (NUMBERED.astype(float).set_axis(range(3), axis=1), "names are text or whole numbers"),
        (PAIRS.assign(p=0.5), "4 columns. Keep three"),
        (PAIRS.assign(a=PAIRS.a.mask(PAIRS.index == 5)), "without a name, in row 5"),
        ([("a", "b", 1), ("a", None, 2)], "without a name, in row 1"),
        (PAIRS.set_index(PAIRS.a + PAIRS.b).d, "one label for each distance"),
        (FRAME.loc[[*NAMES, "s03"]], "rows of X repeat the name 's03'"),
        (FRAME.stack() + 1, r"diagonal \(row 's00', column 's00'\)"),
        (FRAME + np.diag([9], 13), "row 's13', column 's00'"),
    ],
)
def test_bad_tables(model, given, message):
    with pytest.raises(ValueError, match=message):
        model.fit(given)


def test_a_labelled_table_is_not_copied():
    names = [f"s{i}" for i in range(1500)]
    frame = pd.DataFrame(table(cloud(1500)), names, names)
    tracemalloc.start()
    read_table(frame)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < frame.to_numpy().nbytes / 4


def test_a_long_list_of_edges_takes_linear_memory():
    n = 30_000
    edges = pd.DataFrame(
        {"a": np.arange(n - 1).astype(str), "b": np.arange(1, n).astype(str), "d": 2.0}
    )
    model = Isomap(
        n_neighbors=None, n_components=1, metric="precomputed", n_landmarks=4, backend="numpy"
    )
    model.fit(edges)  # loads the kernels
    tracemalloc.start()
    Y = model.fit_transform(edges)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1500 * n
    assert_close(np.abs(np.diff(Y[:, 0])), np.full(n - 1, 2.0), 1e-4)


def test_new_rows_are_matched_by_name(model):
    new = pd.DataFrame(cdist(cloud(3, 3, seed=1), X), ["p", "q", "r"], NAMES)
    expected = model.fit(D).transform(new.to_numpy()).set_axis(new.index)
    for fitted in (FRAME, PAIRS, TABLES["header respelled"]):
        for twin in (model.fit(fitted), pickle.loads(pickle.dumps(model))):
            for given in (new[SHUFFLED], new.assign(extra=1.0), new[SHUFFLED].stack()):
                pd.testing.assert_frame_equal(
                    twin.transform(given), expected, atol=1e-7, check_index_type=False
                )
    with pytest.raises(ValueError, match="no entry named 's05'"):
        model.fit(FRAME).transform(new.drop(columns="s05"))


@pytest.mark.parametrize("measure", MEASURES)
@pytest.mark.parametrize("given", [FEATURES, FRAME, PAIRS])
def test_a_map_is_matched_to_its_data(measure, given):
    options = {} if given is FEATURES else {"metric": "precomputed"}
    Y = FEATURES[["u", "w"]]
    expected = measure(X, Y.to_numpy())
    assert measure(given, Y.loc[SHUFFLED], **options) == pytest.approx(expected)
    with pytest.raises(ValueError, match="X_embedded has no entry named 's02'"):
        measure(given, Y.drop("s02"), **options)
    with pytest.raises(ValueError, match="'s02' is repeated"):
        measure(given, Y.loc[[*NAMES, "s02"]], **options)


def test_position_decides_where_one_side_has_no_names():
    Y = FEATURES.loc[SHUFFLED]
    expected = metrics.stress(X, Y.to_numpy())
    assert metrics.stress(pd.DataFrame(X), Y) == metrics.stress(FEATURES, Y.to_numpy()) == expected


def test_equal_names_may_repeat():
    twice = pd.concat([FEATURES, FEATURES + 1])
    assert metrics.stress(twice, twice) < 1e-20


@pytest.mark.parametrize("given", [FEATURES, FRAME])
def test_a_start_and_weights_are_matched(given):
    start = pd.DataFrame(cloud(N, 2, seed=1), NAMES)
    weights = pd.DataFrame(table(cloud(N, seed=2)), NAMES, NAMES)
    model = MDS(metric="euclidean" if given is FEATURES else "precomputed")
    expected = model.fit_transform(given, init=start.to_numpy(), weights=weights.to_numpy())
    for form in (weights.loc[SHUFFLED, SHUFFLED[::-1]], weights.loc[SHUFFLED].stack()):
        assert_close(model.fit_transform(given, init=start.loc[SHUFFLED], weights=form), expected)


@pytest.mark.parametrize(
    "call",
    [
        *(make(name).fit for name in ("pca", "classical", "mds", "isomap")),
        gpudr.pairwise_distances,
        lambda X: metrics.stress(X, cloud(N)),
    ],
)
def test_a_table_is_not_taken_for_features(call):
    for given in (FRAME, FRAME[SHUFFLED], TABLES["scikit-bio"]):
        with pytest.raises(ValueError, match="metric='precomputed'"):
            call(given)
    with pytest.warns(UserWarning, match="metric='precomputed'"):
        call(D)
    call(cloud(N, N))


def test_a_table_on_a_device_is_noticed(xp):
    with pytest.warns(UserWarning, match="looks like a table of distances"):
        ClassicalMDS().fit(xp(D))


CONTAINERS = {
    "anndata": anndata.AnnData(FEATURES),
    "sparse anndata": anndata.AnnData(sp.csr_matrix(X), FEATURES[[]], FEATURES.T[[]]),
    "arrow": pa.table(FEATURES.reset_index(drop=True)),
    "lazy polars": pl.from_pandas(FEATURES).lazy(),
    "dask": dd.from_pandas(FEATURES, npartitions=3),
    "sparse pandas": FEATURES.astype(pd.SparseDtype(float, 0)),
    "partly sparse": FEATURES.astype({"v": pd.SparseDtype(float, 0)}),
}


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("method", ["pca", "classical", "mds", "isomap"])
def test_containers(container, method):
    given, model = CONTAINERS[container], make(method).set_output(transform="pandas")
    plain = make(method)
    assert_close(model.fit_transform(given).to_numpy(), plain.fit_transform(X))
    Y = model.transform(given)
    assert_close(Y.to_numpy(), plain.transform(X))
    assert list(model.feature_names_in_) == ["u", "v", "w"]
    named = container not in ("arrow", "lazy polars")
    assert list(Y.index) == (NAMES if named else list(range(N)))
    assert hasattr(model, "sample_names_") == (named and method != "pca")


@pytest.mark.parametrize("method", METHODS)
def test_other_containers_columns_must_keep_their_order(method):
    model = make(method).fit(CONTAINERS["arrow"])
    for reversed_ in (CONTAINERS["arrow"].select([2, 1, 0]), CONTAINERS["anndata"][:, ::-1]):
        with pytest.raises(ValueError, match="label w where u"):
            model.transform(reversed_)


def test_a_sparse_frame_stays_sparse():
    for container in ("sparse pandas", "partly sparse"):
        assert read(CONTAINERS[container]).sparse
    with pytest.raises(ValueError, match="empty entries stand for NaN"):
        read(FEATURES.mask(FEATURES < 0).astype(pd.SparseDtype(float)))


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    def __dlpack__(self, **options): ...


def test_dlpack_is_viewed():
    assert np.shares_memory(read(OnlyDLPack(X)).values, X)


def test_device_memory_is_viewed(cupy):
    there = cupy.asarray(X)
    interface = type("Foreign", (), {"__cuda_array_interface__": there.__cuda_array_interface__})
    assert read(interface()).values.data.ptr == there.data.ptr
    assert_close(make("pca").fit_transform(interface()), make("pca").fit_transform(X))


@pytest.mark.parametrize("kind", [nx.Graph, nx.DiGraph, nx.MultiGraph])
def test_networkx(kind):
    graph = kind(nx.les_miserables_graph())
    expected = dijkstra(nx.to_scipy_sparse_array(graph).astype(float))
    if kind is nx.MultiGraph:
        graph.add_edge("Valjean", "Javert", weight=99)
    assert_close(gpudr.shortest_path(graph), expected)
    model = Isomap(n_neighbors=None, metric="precomputed").fit(graph)
    assert_close(model.dist_matrix_, expected)
    assert list(model.sample_names_) == list(graph)
    with pytest.raises(TypeError, match="is a graph"):
        Isomap().fit(graph)


def test_paths_read_labels():
    edges = pd.DataFrame([("a", "b", 1), ("b", "c", 2), ("c", "a", 4)])
    expected = [[0, 1, 3], [6, 0, 2], [4, 5, 0]]
    wide = edges.pivot(index=0, columns=1, values=2)[["c", "a", "b"]]
    assert gpudr.shortest_path(edges).tolist() == gpudr.shortest_path(wide).tolist() == expected


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("d.csv", "Load the file first"),
        (Path("d.csv"), "Load the file"),
        ({"a": [1]}, "type dict. Accepted"),
        (iter(X), "Accepted are"),
    ],
)
def test_other_objects(given, message):
    for call in (make("pca").fit, ClassicalMDS(metric="precomputed").fit, gpudr.shortest_path):
        with pytest.raises(TypeError, match=message):
            call(given)


def test_older_scikit_learn_code():
    with pytest.raises(ValueError, match="metric_mds=False"):
        MDS(metric=False).fit(X)


def drawn_colors(ax, Y):
    (dots,) = ax.collections
    rows = cdist(dots.get_offsets(), Y).argmin(axis=1)
    return [to_hex(face) for face in dots.get_facecolors()[np.argsort(rows)]]


SITE = pd.Series(["gut"] * 5 + ["skin"] * (N - 5), NAMES)
MORE_SITES = pd.concat([SITE[SHUFFLED], pd.Series({"other": "gut"})])


@pytest.mark.parametrize("color", [MORE_SITES, dict(MORE_SITES)])
def test_colors_and_labels_follow_names(color):
    model = ClassicalMDS(metric="precomputed").fit(FRAME)
    Y = model.embedding_
    expected = drawn_colors(plot.embedding(Y, SITE.to_numpy()), Y)
    labelled = pd.DataFrame(Y, NAMES).loc[SHUFFLED[::-1]]
    for given in (model, labelled):
        ax = plot.embedding(given, color, labels=color)
        assert drawn_colors(ax, Y) == expected
        texts = {cdist([text.xy], Y).argmin(): text.get_text() for text in ax.texts}
        assert [texts[row] for row in range(N)] == list(SITE)
    first, second = plot.compare(FRAME, [model, labelled], color).axes
    assert drawn_colors(first, Y) == drawn_colors(second, Y) == expected
    assert first.get_title().splitlines()[1:] == second.get_title().splitlines()[1:]
    with pytest.raises(ValueError, match="color has no entry named 's00'"):
        plot.embedding(model, SITE[1:])


def test_the_points_names_as_labels():
    ax = plot.embedding(MDS().fit(FEATURES), labels=True)
    assert [text.get_text() for text in ax.texts] == NAMES


def test_the_shepard_plot_matches_rows():
    given, embedded = plot.shepard(FEATURES, FEATURES.loc[SHUFFLED]).collections[0].get_offsets().T
    assert_close(embedded, given, 1e-12)


@pytest.mark.parametrize("colors", [["red", "tab:green"], ["#102030", "#aabbcc"]])
def test_classes_that_are_colors(colors):
    given = colors * (N // 2)
    assert drawn_colors(plot.embedding(X[:, :2], given), X[:, :2]) == list(map(to_hex, given))


def named_points(change=None):
    frame = pd.DataFrame(cloud(40, 4), [f"s{i}" for i in range(40)], list("abcd"))
    if change:
        frame.loc[change[0], change[1]] = change[2]
    return frame


def nan_beside_seven(x, y):
    return np.nan if 7 in (x[0], y[0]) else np.abs(x - y).sum()


@pytest.mark.parametrize(
    ("model", "change", "message"),
    [
        (MDS(metric="correlation"), ("s9", slice(None), 1.0), "Row 's9' is constant"),
        (MDS(metric="seuclidean"), (slice(None), "c", 1.0), "Column 'c' is constant"),
        (MDS(metric=nan_beside_seven), ("s9", "a", 7.0), "rows .*'s9'"),
        (MDS(), ("s9", "a", 1e300), "row 's9' has distances"),
        (ClassicalMDS(metric="cityblock"), ("s9", "a", 1e20), "row 's9' lies"),
    ],
)
def test_messages_from_deep_in_a_fit_name_the_sample(model, change, message):
    with pytest.raises((ValueError, UserWarning), match=message):
        model.fit(named_points(change))


def test_messages_about_a_graph_name_the_vertex():
    model = Isomap(n_neighbors=None, radius=50.0, disconnected="raise").fit(named_points())
    with pytest.raises(ValueError, match="first row 's9'"):
        model.transform(named_points(("s9", "a", 1e4)))
    with pytest.raises(ValueError, match="row 'first' has 1"):
        Isomap(n_neighbors=2, metric="precomputed").fit(nx.path_graph(["first", "b", "c", "d"]))
