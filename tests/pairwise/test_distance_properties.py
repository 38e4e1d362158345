"""Distances against a slow reference that no scale can upset, on data with extreme values."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from distance_references import FILLS, PATTERNS, filled, reference
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import haversine_distances
from support import assert_close, cloud

from gpudr import ClassicalMDS, Isomap, config_context, pairwise_distances
from gpudr._kernels.distances.lattice import find_lattice
from gpudr._runtime.devices.device import device_of

NORMS = [("euclidean", {}), ("sqeuclidean", {}), ("cityblock", {}), ("chebyshev", {})]
NORMS += [("minkowski", {"p": 3}), ("minkowski", {"p": 20.5})]
OTHERS = [(name, {}) for name in ("cosine", "correlation", "braycurtis", "hamming", "jaccard")]


def check(actual, X, Y, metric, params):
    """Each distance to its own digits, or infinite if the dtype cannot hold it."""
    limits = np.finfo(X.dtype)
    with np.errstate(over="ignore"):
        expected = reference(X, Y, metric, **params).astype(X.dtype)
    assert actual.dtype == X.dtype
    floor = 10 * limits.eps if metric in ("cosine", "correlation") else limits.smallest_subnormal
    tolerance = 1e-4 if X.dtype == np.float32 else 1e-11
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=floor)


@pytest.mark.parametrize(("metric", "params"), NORMS + OTHERS)
@pytest.mark.parametrize("d", [12, 13])
def test_huge_values_bend_no_distance(xp, metric, params, d):
    for case, pattern in enumerate(PATTERNS):
        dtype, fill = FILLS[(case + d) % len(FILLS)]
        X = filled(cloud(40, d).astype(dtype), pattern, fill)
        check(xp.back(pairwise_distances(xp(X), None, metric, **params)), X, X, metric, params)


@pytest.mark.parametrize(("metric", "params"), NORMS + OTHERS)
@pytest.mark.parametrize(("dtype", "fill"), FILLS)
@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
def test_huge_values_on_either_side(metric, params, dtype, fill, layout):
    rng = np.random.default_rng(0)
    d = 4 if layout is np.asarray else 150
    plain = rng.normal(size=(24, d)) * (rng.random((24, d)) < 4 / d)
    plain[:, 1] += 1
    plain = plain.astype(dtype)
    for pattern in PATTERNS:
        huge = filled(plain, pattern, fill)
        for X, Y in ((huge, plain), (plain, huge), (huge, huge[::-1])):
            check(pairwise_distances(layout(X), layout(Y), metric, **params), X, Y, metric, params)


@pytest.mark.parametrize("d", [3, 20])
@pytest.mark.parametrize("limit", [None, "8MB"])
def test_a_fill_value_among_enough_points_for_the_kernels(d, limit):
    X = filled(cloud(760, d).astype(np.float32), "many cells", 9.96921e36)
    with config_context(memory_limit=limit):
        np.testing.assert_allclose(pairwise_distances(X), cdist(X, X), rtol=1e-5)


@pytest.mark.parametrize(("metric", "params"), NORMS + OTHERS)
@pytest.mark.parametrize("scale", [1e-36, 1e-41])
def test_tiny_float32_data(xp, metric, params, scale):
    """Some coordinates, differences and results are subnormal, or all are."""
    X = (cloud(30, 14) * scale).astype(np.float32)
    X[1] = X[0] * np.float32(1.001)
    check(xp.back(pairwise_distances(xp(X), None, metric, **params)), X, X, metric, params)
    check(xp.back(pairwise_distances(xp(X[:3]), xp(X), metric, **params)), X[:3], X, metric, params)


@pytest.mark.parametrize(("dtype", "tiny", "huge"), [("f4", 1e-30, 1e30), ("f8", 1e-250, 1e300)])
@pytest.mark.parametrize("d", [2, 15])
def test_tiny_data_beside_ordinary_and_huge_values(xp, dtype, tiny, huge, d):
    X = (cloud(30, d) * tiny).astype(dtype)
    X[3, 0] = 1
    X[4:6, 1] = huge
    check(xp.back(pairwise_distances(xp(X))), X, X, "euclidean", {})


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_weighted_metrics_beside_a_huge_value(metric):
    X, w = filled(cloud(20, 4), "cell", 1e300), np.arange(1.0, 5)
    expected = reference(X * w**0.5, X * w**0.5, metric)
    np.testing.assert_allclose(pairwise_distances(X, metric=metric, w=w), expected, 1e-9, 1e-14)


@pytest.mark.parametrize("metric", ["seuclidean", "mahalanobis"])
def test_standardizing_metrics_ignore_a_columns_unit(metric):
    X = cloud(30, 4)
    expected = pairwise_distances(X, metric=metric)
    assert_close(pairwise_distances(X * [1e20, 1, 1e-20, 1], metric=metric), expected, 1e-12)
    with pytest.raises(ValueError, match="variance of column 0"):
        pairwise_distances(filled(X, "cell", 1e300), metric=metric)


def test_a_far_new_row_leaves_the_others_places_alone(xp):
    X, new = cloud(60, 14).astype(np.float32), cloud(9, 14, seed=1).astype(np.float32)
    for model in (Isomap(n_neighbors=8), ClassicalMDS(metric="minkowski", metric_params={"p": 3})):
        expected = xp.back(model.fit(xp(X)).transform(xp(new)))
        with np.errstate(all="ignore"):
            placed = xp.back(model.transform(xp(filled(new, "first row", 1e20))))
        assert_close(placed[1:], expected[1:], 1e-4)
        assert_close(model.transform(xp(new)), expected, 0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_haversine_takes_radians_alone(xp, dtype):
    ends = np.array([[np.pi / 2, 0], [-np.pi / 2, 2 * np.pi], [0.3, -np.pi]], dtype)
    D = pairwise_distances(xp(ends), metric="haversine")
    assert_close(D, haversine_distances(ends), 1e-5)
    for degrees in ([[48.9, 2.4]], [[-1.6, 0]], [[1.3, 103.8]]):
        for X, Y in ((degrees, ends), (ends, degrees)):
            with pytest.raises(ValueError, match="radians"):
                pairwise_distances(xp(X, dtype), xp(Y, dtype), metric="haversine")


@pytest.mark.parametrize("name", ["dice", "yule", "jaccard", "seuclidean", "mahalanobis", "cos"])
def test_a_callables_name_means_nothing(name):
    def metric(a, b, factor):
        return factor * np.abs(a - b).sum()

    metric.__name__ = name
    X = cloud(6)
    assert_close(pairwise_distances(X, metric=metric, factor=2), 2 * cdist(X, X, "cityblock"))


@pytest.mark.parametrize(
    ("metric", "key"), [("seuclidean", "V"), ("mahalanobis", "VI"), ("minkowski", "w")]
)
def test_parameters_may_be_device_arrays(xp, metric, key):
    X, values = cloud(30, 3), np.diag([1.0, 2, 3]) if key == "VI" else np.array([1.0, 2, 3])
    expected = cdist(X, X, metric, **{key: values})
    assert_close(pairwise_distances(xp(X), metric=metric, **{key: xp(values)}), expected, 1e-12)
    parameter = xp(values.copy())
    model = ClassicalMDS(metric=metric, metric_params={key: parameter}).fit(xp(X))
    before = xp.back(model.transform(xp(X)))
    pickled = pickle.dumps(model)
    assert b"cupy." not in pickled
    assert b"array_api_strict." not in pickled
    with device_of(parameter).current():
        parameter[...] = parameter * 9
    assert_close(model.transform(xp(X)), before, 0)
    assert_close(pickle.loads(pickled).transform(X), before, 1e-12)


@pytest.mark.parametrize(
    ("change", "is_lattice"),
    [
        (lambda X: X, True),
        (lambda X: X / 255, True),
        (lambda X: (X / 255 - 0.29) / 0.35, True),
        (lambda X: X // 128 + 2.0**40, True),
        (lambda X: X + 1e-9 * (np.arange(40) == 5)[:, None], False),  # in a row that is not sampled
        (lambda X: X * (1 + (np.arange(40) == 5))[:, None], False),
        (lambda X: X / X.std(axis=0), False),
    ],
)
def test_pixels_are_multiplied_exactly_in_float32(xp, monkeypatch, change, is_lattice):
    monkeypatch.setattr("gpudr._tuning.pairwise.LATTICE_POINTS", 0)
    pixels = np.random.default_rng(0).integers(0, 256, (40, 1500)).astype(float)
    pixels[:3] = 0  # whose sums float32 could not hold whole
    pixels[1, 0] = 1
    X = change(pixels)
    there = xp(X)
    with device_of(there).current():
        assert (find_lattice(there, device_of(there)) is not None) == is_lattice
    np.testing.assert_allclose(xp.back(pairwise_distances(there)), cdist(X, X), 1e-12)


@pytest.mark.parametrize("change", [0, 0.5, 1e-9, 1000])
def test_new_pixels_share_the_lattice_only_if_they_lie_on_it(xp, monkeypatch, change):
    monkeypatch.setattr("gpudr._tuning.pairwise.LATTICE_POINTS", 0)
    X, new = np.split(np.random.default_rng(0).integers(0, 256, (50, 200)) / 255, [40])
    new[0] = X[0]
    new[0, 0] += change
    found = xp.back(pairwise_distances(xp(new), xp(X)))
    np.testing.assert_allclose(found, cdist(new, X), 1e-12)
