"""Precomputed tables as people hold them, in everything that takes one."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.spatial.distance import squareform
from sklearn.decomposition import KernelPCA
from support import assert_close, cloud, table

import gpudr
from gpudr import MDS, ClassicalMDS, Isomap, metrics, pairwise_distances

D = table(cloud(130))
FAR = table(cloud(130) + 1e4 * (np.arange(130) == 0)[:, None])


@pytest.fixture(params=[ClassicalMDS, MDS, Isomap])
def model(request):
    return request.param(metric="precomputed")


def changed(i, j, value, both=False, source=D):
    result = source.copy()
    result[i, j] = value
    result[j, i] = value if both else result[j, i]
    return result


FORMS = {
    "condensed": squareform(D),
    "fortran": np.asfortranarray(D),
    "lower": np.tril(D),
    "upper": np.triu(D),
    "lower, rest empty": np.where(np.tri(130, k=-1) > 0, D, np.nan),
    "upper, rest empty": np.where(np.tri(130, k=-1) > 0, np.nan, D),
    "empty diagonal": np.where(np.eye(130) > 0, np.nan, D),
    "noisy diagonal": D + 1e-7 * np.eye(130),
    "averaged": D + 1e-5 * (np.tril(D) - np.triu(D)),
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_give_the_same_map(xp, model, form):
    expected = model.fit_transform(D)
    assert_close(xp.back(model.fit_transform(xp(FORMS[form]))), expected, 1e-9)
    assert_close(pairwise_distances(xp(FORMS[form]), metric="precomputed"), D, 1e-14)


@pytest.mark.parametrize("form", FORMS)
def test_forms_across_many_tiles(form):
    X = cloud(900)
    big = table(X)
    below = np.tri(900, k=-1) > 0
    given = {
        "condensed": squareform(big),
        "fortran": np.asfortranarray(big),
        "lower": np.tril(big),
        "upper": np.triu(big),
    }.get(
        form,
        np.where(
            below if "lower" in form else ~below,
            big,
            np.nan if "rest" in form else big * (1 + 1e-9),
        ),
    )
    assert metrics.stress(given, X, metric="precomputed", normalized=True) < 1e-8


@pytest.mark.parametrize(("scale", "decimals"), [(1, 4), (0.02, 4), (1000, 0)])
def test_a_last_digit_may_differ(xp, model, scale, decimals):
    rounded = np.round(D * scale, decimals)
    i, j = np.argwhere(rounded == squareform(rounded).min())[0]
    given = changed(i, j, rounded[i, j] + 10.0**-decimals, source=rounded)
    assert_close(model.fit_transform(xp(given)), model.fit_transform((given + given.T) / 2), 1e-9)


def test_float32_dot_products_are_accepted(xp, model):
    X = cloud(130).astype(np.float32)
    X[1] = X[0]
    lengths = (X * X).sum(axis=1)
    given = np.sqrt(np.maximum(lengths[:, None] - 2 * X @ X.T + lengths, 0))
    assert_close(model.fit_transform(xp(given)), model.fit_transform(table(X)), 5e-3)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (changed(3, 70, D[3, 70] * 1.1), "symmetric.*row 70, column 3.*row 3, column 70"),
        (changed(3, 70, D[3, 70] * 1.01), "symmetric"),
        (changed(3, 70, FAR[3, 70] * 2, source=FAR), "symmetric"),
        (FAR + np.eye(130), "diagonal"),
        (np.tril(np.exp(-D)), "diagonal"),
        (changed(3, 70, np.inf), "infinity at row 3, column 70"),
        (changed(70, 3, -1, both=True), "row 70, column 3.*distances are expected"),
        (changed(3, 70, -1), "row 3, column 70"),
        (np.exp(-D), "diagonal.*distances are expected"),
        (np.corrcoef(cloud(130)), "distances are expected"),
        (D[:, 1:], "square"),
        (np.ones(4), r"n\(n-1\)/2"),
        (np.r_[1, -1, np.ones(43)], "position 1.*distances are expected"),
    ],
)
def test_refusals(xp, model, given, message):
    if "infinity" in message and isinstance(model, Isomap):  # for which that is no edge
        assert_close(model.fit_transform(xp(given)), model.fit_transform(D), 1e-9)
        return
    with pytest.raises(ValueError, match=message):
        model.fit(xp(given))


@pytest.mark.parametrize("estimator", [ClassicalMDS, Isomap])
def test_only_mds_takes_missing_pairs(xp, estimator):
    with pytest.raises(ValueError, match=r"NaN .* row 70, column 3"):
        estimator(metric="precomputed").fit(xp(changed(3, 70, np.nan, both=True)))


@pytest.mark.parametrize("estimator", [ClassicalMDS, MDS])
def test_a_sparse_table_is_ambiguous(estimator):
    with pytest.raises(TypeError, match="sparse"):
        estimator(metric="precomputed").fit(sp.csr_array(D))


def test_a_pair_is_taken_from_either_side(xp, model):
    given = changed(90, 4, np.nan, source=changed(3, 70, np.nan))
    assert_close(model.fit_transform(xp(given)), model.fit_transform(D), 1e-9)


def test_every_pair_that_disagrees_is_listed_up_to_a_limit(xp, model):
    given = changed(90, 4, 9, source=changed(3, 70, 9))
    with pytest.raises(ValueError, match=r"row 70, column 3 .*; 9 at row 90, column 4 [^;]*$"):
        model.fit(xp(given))
    with pytest.raises(ValueError, match="; and more") as error:
        model.fit(xp(D + np.triu(D)))
    assert str(error.value).count(" at ") == 20


@pytest.mark.parametrize("graph", [{"n_neighbors": 4}, {"n_neighbors": None, "radius": np.inf}])
@pytest.mark.parametrize("sides", ["both", "one"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_infinity_is_no_edge_for_isomap(xp, graph, sides, dtype):
    lengths = np.arange(1.0, 30)
    given = np.where(np.eye(30, k=1) > 0, np.diag(lengths, 1), np.inf)
    given = np.minimum(given, given.T) if sides == "both" else given
    position = np.r_[0, np.cumsum(lengths)]
    model = Isomap(n_components=1, metric="precomputed", **graph).fit(xp(given, dtype))
    assert_close(model.dist_matrix_, np.abs(position[:, None] - position))
    new = np.where(np.eye(30) > 0, 0, np.inf)[:4]
    assert_close(model.transform(xp(new, dtype)), xp.back(model.embedding_)[:4], 1e-5)


def test_mds_takes_a_pair_from_either_side(xp):
    model = MDS(metric="precomputed")
    model.fit(xp(changed(3, 70, np.nan)))
    assert model.stress_ == pytest.approx(metrics.stress(D, model.embedding_, metric="precomputed"))


def test_integers_do_not_wrap(xp):
    given = xp(table(np.c_[[0, 10, 30, 70]]), np.uint8)
    assert xp.back(ClassicalMDS(1, metric="precomputed").fit(given).eigenvalues_) == pytest.approx(
        2875
    )


def test_new_rows_are_checked(xp, model):
    model.fit(xp(D))
    with pytest.raises(ValueError, match="distances are expected"):
        model.transform(xp(-D[:2]))
    with pytest.raises(ValueError, match="expecting 130 features"):
        model.transform(xp(D[:2, :5]))


@pytest.mark.parametrize("blank", [0, np.nan])
@pytest.mark.parametrize("is_lower", [True, False])
@pytest.mark.parametrize("method", [gpudr.ClassicalMDS, gpudr.Isomap, gpudr.KernelPCA])
def test_one_triangle_stands_for_the_table_in_transform_too(xp, method, is_lower, blank):
    X = cloud(30)
    key, whole = ("kernel", X @ X.T) if method is gpudr.KernelPCA else ("metric", table(X))
    model = method(n_components=2, **{key: "precomputed"})
    expected = model.fit_transform(whole)
    half = np.where(np.tri(30) > 0, whole, blank)
    half = xp(half if is_lower else half.T)
    with gpudr.config_context(memory_limit="30kB"):  # several blocks
        assert_close(xp.back(model.fit_transform(half)), expected)
        assert_close(xp.back(model.transform(half)), expected)


@pytest.mark.parametrize("unit", [1, 1e-100, 1e100])
def test_new_rows_of_a_kernel_may_be_triangular_by_chance(xp, unit):
    times = np.arange(12.0)
    fitted, new = (
        unit * np.maximum(1.5 - abs(times[:, None] + lag - times), 0) for lag in (0, 0.6)
    )
    assert not np.tril(new, -1).any()
    model = gpudr.KernelPCA(2, kernel="precomputed").fit(xp(fitted))
    peer = KernelPCA(2, kernel="precomputed").fit(fitted)
    for given, whole in ((new, new), (np.tril(fitted), fitted)):
        assert_close(abs(xp.back(model.transform(xp(given)))), abs(peer.transform(whole)))
