"""Pruning the edges that cut across a sheet."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components, shortest_path
from scipy.spatial.distance import cdist
from scipy.stats import spearmanr
from sklearn.datasets import make_swiss_roll
from support import assert_close, cloud, s_curve
from test_neighbor_properties import edge_set

from gpudr import Isomap, kneighbors_graph
from gpudr._algorithms.graph.shortcuts import _hops_from
from gpudr._kernels.jit import forms
from gpudr._kernels.neighbors.shared import count_shared

pytestmark = pytest.mark.filterwarnings("ignore:.*connected components")


def hairpin():
    """A folded strip of three rows, with a stray point between its two ends.

    Returns the points, the stray one last, and the positions of the others along the strip.
    """
    along, across = (each.ravel() for each in np.mgrid[:54, :3] * 1.0)
    turn = np.clip((along - 23) / 7, 0, 1) * np.pi
    x = np.minimum(np.minimum(along, 53 - along), 23) + 2.2 * np.sin(turn)
    X = np.c_[x, across, 2.2 * np.cos(turn)] + 0.02 * cloud(len(x), 3)
    return np.r_[X, [[2, 1, 0.05]]], along


def rank_correlation(Y, position):
    return abs(spearmanr(Y[: len(position), 0], position)[0])


@pytest.mark.parametrize("n_landmarks", [None, 20])
def test_a_stray_point_does_not_fold_the_map(xp, n_landmarks):
    X, along = hairpin()
    plain = Isomap(n_neighbors=8, n_landmarks=n_landmarks).fit(X)
    model = Isomap(n_neighbors=8, n_landmarks=n_landmarks, prune_shortcuts=True).fit(xp(X))
    Y = xp.back(model.embedding_)
    assert rank_correlation(plain.embedding_, along) < 0.9 < 0.99 < rank_correlation(Y, along)
    dropped = edge_set(plain) - edge_set(model)
    assert all(len(along) in ends for ends in dropped)
    assert edge_set(model) < edge_set(plain)
    assert connected_components(model.graph_)[0] == 1
    assert_close(xp.back(model.transform(xp(X[:-1]))), Y[:-1])


@pytest.mark.parametrize("given", ["points", "table", "graph"])
@pytest.mark.parametrize("rule", [{"n_neighbors": 8}, {"n_neighbors": None, "radius": 2.5}])
def test_a_new_point_in_the_gap_joins_one_side(given, rule):
    X, along = hairpin()
    X, new = X[:-1], np.array([[2, 1, 0.1], [2, 1, -0.1]])
    if given != "points":
        form = sp.csr_array if given == "graph" else np.asarray
        X, new = form(cdist(X, X)), form(cdist(new, X))
    metric = "euclidean" if given == "points" else "precomputed"
    plain = Isomap(metric=metric, **rule).fit(X)
    model = Isomap(metric=metric, prune_shortcuts=True, **rule).fit(X)
    ends = model.embedding_[np.isin(along, [2, 51]), 0][[1, 4]]
    assert np.abs(plain.transform(new)[:, 0] - ends).min() > 15
    for fitted in (model, pickle.loads(pickle.dumps(model))):
        assert np.abs(fitted.transform(new)[:, 0] - ends).max() < 4


@pytest.mark.parametrize("k", [8, 15])
def test_a_noisy_roll_is_unrolled(k):
    X, position = make_swiss_roll(2000, noise=0.8, random_state=0)
    model = Isomap(n_neighbors=k, prune_shortcuts=True).fit(X)
    assert rank_correlation(Isomap(n_neighbors=k).fit_transform(X), position) < 0.9
    assert rank_correlation(model.embedding_, position) > 0.99
    reused = Isomap(n_neighbors=k, metric="precomputed", prune_shortcuts=True)
    assert_close(reused.fit_transform(kneighbors_graph(X, 15)), model.embedding_)
    assert edge_set(reused.set_params(metric="euclidean").fit(X * 1e-3 + 5)) == edge_set(model)


def test_a_cloud_of_stray_points_bridges_nothing():
    X, position = make_swiss_roll(5000, noise=0.2, random_state=0)
    X = np.r_[X, np.random.default_rng(0).uniform(X.min(axis=0), X.max(axis=0), (150, 3))]
    model = Isomap(n_neighbors=12, n_landmarks=30)
    assert rank_correlation(model.fit_transform(X), position) < 0.9
    model.set_params(prune_shortcuts=True)
    assert rank_correlation(model.fit_transform(X), position) > 0.99


def cylinder():
    angle, height = np.random.default_rng(0).random((2, 1000))
    return np.c_[np.cos(2 * np.pi * angle), np.sin(2 * np.pi * angle), height]


@pytest.mark.parametrize("X", [s_curve(1000), cylinder(), cloud(500, 30)])
def test_clean_data_keeps_every_edge(X):
    plain, pruned = (Isomap(n_neighbors=10, prune_shortcuts=on).fit(X) for on in (False, True))
    assert edge_set(pruned) == edge_set(plain)


@pytest.mark.parametrize("X", [cloud(2), cloud(300), cloud(40).repeat(8, axis=0), s_curve(900)])
@pytest.mark.parametrize("k", [1, 3, None])
def test_no_point_is_lost_from_a_sparse_graph(X, k):
    rule = {"n_neighbors": k and min(k, len(X) - 1), "radius": None if k else 0.0}
    model = Isomap(n_components=1, prune_shortcuts=True, **rule).fit(X)
    assert connected_components(model.graph_)[0] == 1
    assert np.isfinite(model.dist_matrix_).all()


def test_a_graph_may_list_each_edge_once():
    graph = Isomap(n_neighbors=8).fit(hairpin()[0]).graph_
    model = Isomap(n_neighbors=None, metric="precomputed", prune_shortcuts=True)
    assert edge_set(model.fit(sp.triu(graph))) == edge_set(model.fit(graph))


@pytest.mark.parametrize("fused_pairs", [0, np.inf])
def test_shared_neighbors_and_hops(monkeypatch, fused_pairs):
    monkeypatch.setattr(forms, "FUSED_PAIRS", fused_pairs)
    graph = Isomap().fit(s_curve(100).repeat(2, axis=0)).graph_  # with stored zeros
    tails, heads = graph.tocoo().coords
    joined = np.zeros(graph.shape, int)
    joined[tails, heads] = 1
    expected = (joined @ joined)[tails, heads]
    np.testing.assert_array_equal(count_shared(graph, tails, heads), expected)
    np.testing.assert_array_equal(_hops_from(graph, 17), shortest_path(joined, indices=17))


def test_the_option_is_a_flag():
    with pytest.raises(ValueError, match="prune_shortcuts"):
        Isomap(prune_shortcuts="yes").fit(cloud())
