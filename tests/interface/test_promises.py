"""What holds for every method under default settings."""

import copy
import pickle
import pickletools
import tracemalloc
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import SparseEfficiencyWarning
from sklearn.base import clone
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import METHODS, assert_close, cloud, make, run_python, s_curve, table

import gpudr

every_method = pytest.mark.parametrize("method", METHODS)


@pytest.mark.filterwarnings("ignore:The number of connected", "ignore:The distances are not")
@parametrize_with_checks(
    [
        gpudr.PCA(),
        gpudr.ClassicalMDS(),
        gpudr.ClassicalMDS(metric="manhattan"),
        gpudr.MDS(),
        gpudr.Isomap(),
        gpudr.ClassicalMDS(metric="precomputed"),
        gpudr.MDS(metric="precomputed"),
        gpudr.Isomap(metric="precomputed"),
        gpudr.KernelPCA(),
        gpudr.KernelPCA(2, kernel="rbf", fit_inverse_transform=True),
        gpudr.KernelPCA(2, kernel="precomputed"),
    ]
)
def test_scikit_learns_checks(estimator, check):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Stress was still falling")  # the checks cut max_iter
        warnings.filterwarnings("ignore", category=SparseEfficiencyWarning)
        check(estimator)


@every_method
def test_exact_in_float32(xp, method):
    X = (s_curve() * [1, 0.7, 1] + 50).astype(np.float32)
    Y = xp.back(make(method).fit_transform(xp(X)))
    assert Y.dtype == np.float32
    assert_close(Y, make(method).fit_transform(X.astype(float)), 1e-3)


@pytest.mark.parametrize("method", METHODS)
def test_one_far_point_leaves_the_other_axes_in_float32(xp, method):
    X = cloud(300, 3).astype(np.float32)
    X[0, 0] = 1e5
    spread = xp.back(make(method).fit_transform(xp(X)))[1:].std(axis=0, dtype=float)
    np.testing.assert_allclose(
        spread, make(method).fit_transform(X.astype(float))[1:].std(axis=0), 0.02
    )


@every_method
def test_repeatable_and_the_same_on_every_backend(xp, method):
    X = cloud(220)
    first, second = (xp.back(make(method).fit_transform(xp(X))) for _ in range(2))
    np.testing.assert_array_equal(first, second)
    assert_close(first, make(method, backend="numpy").fit_transform(X))


@every_method
@settings(max_examples=6)
@given(
    seed=st.integers(0, 99),
    scale=st.sampled_from([1, 1e-20, 1e6, 1e100, 1e-120]),
    offset=st.sampled_from([0, 1e5]),
    limit=st.sampled_from([None, "100kB"]),
)
def test_indifferent_to_units_origin_and_blocks(xp, method, seed, scale, offset, limit):
    X = cloud(110, seed=seed)
    expected = make(method).fit(X)
    moved = xp((X + offset) * scale)
    with gpudr.config_context(memory_limit=limit):
        model = make(method)
        assert_close(xp.back(model.fit_transform(moved)) / scale, expected.fit_transform(X))
        assert_close(xp.back(model.transform(moved[:9, :])) / scale, expected.transform(X[:9]))


@every_method
@pytest.mark.parametrize("scale", [1e-20, 1e15])
def test_units_in_float32(xp, method, scale):
    X = cloud()
    Y = xp.back(make(method).fit_transform(xp(X * scale, np.float32)))
    assert_close(Y.astype(float) / scale, make(method).fit_transform(X), 1e-3)


@pytest.mark.parametrize("method", ["classical", "mds", "sammon", "isomap", "isomap-landmarks"])
@settings(max_examples=4)
@given(seed=st.integers(0, 99))
def test_indifferent_to_rotation(xp, method, seed):
    X, Q = cloud(110, 20, seed), np.linalg.qr(cloud(20, 20, seed + 1))[0]
    assert_close(make(method).fit_transform(xp(X @ Q)), make(method).fit_transform(X))


@every_method
def test_indifferent_to_threads(method, monkeypatch):
    X = cloud(1200)
    expected = make(method).fit_transform(X)
    for threads in (1, 3):
        monkeypatch.setattr("gpudr._runtime.job.thread_count", lambda _, count=threads: count)
        assert_close(make(method).fit_transform(X), expected)


@every_method
def test_bounded_memory(method):
    X = cloud(4000)  # its matrix takes 128 MB
    with gpudr.config_context(memory_limit="20MB", backend="numpy"):
        make(method).fit(X).transform(X[:100])  # loads the kernels
        tracemalloc.start()
        model = make(method).fit(X)
        model.transform(X[:100])
        if "isomap" in method:
            model.reconstruction_error(), model.residual_variance()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 20e6


def test_a_job_that_cannot_fit_is_refused():
    pytest.importorskip("resource")
    out, _ = run_python(
        """
        import resource, numpy as np, psutil, gpudr
        X = np.random.default_rng(0).random((300_000, 2))
        isomap = gpudr.Isomap(n_neighbors=12, n_landmarks=4).fit(X)
        cap = psutil.Process().memory_info().vms + 2_000_000_000
        resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
        for job in (
            lambda: gpudr.MDS(metric_mds=False).fit(X[:200_000]),
            lambda: isomap.dist_matrix_,
            lambda: gpudr.pairwise_distances(X[:15_000]),
            lambda: gpudr.Isomap(path_method="FW").fit(X[:15_000]),
        ):
            try:
                job()
            except MemoryError as error:
                print(error)
        """
    )
    lines = out.splitlines()
    for line, size in zip(lines, ["1.6 TB", "720 GB", "1.8 GB", "1.8 GB"], strict=True):
        assert f"needs {size}" in line
        assert "or raise the limit" in line


@every_method
def test_the_model_and_the_input_are_independent(xp, method):
    X, new = xp(cloud()), xp(cloud(5, seed=1))
    model = make(method)
    Y = model.fit_transform(X)
    np.testing.assert_array_equal(xp.back(X), cloud())
    expected = xp.back(clone(model).fit(X).transform(new))
    X[...] = 0
    Y[...] = 0
    np.testing.assert_array_equal(xp.back(model.transform(new)), expected)


@every_method
@pytest.mark.parametrize("failure", [KeyboardInterrupt, MemoryError])
def test_a_failed_fit_changes_nothing(method, failure, monkeypatch):
    def fail(*args):
        raise failure

    model, fresh = make(method).fit(cloud()), make(method)
    before = pickle.dumps(model), pickle.dumps(fresh)
    monkeypatch.setattr("gpudr._algorithms.eigen.signs._equal_runs", fail)
    for estimator in (model, fresh):
        with pytest.raises(failure):
            estimator.fit(cloud(d=7))
    assert (pickle.dumps(model), pickle.dumps(fresh)) == before


@every_method
def test_models_travel(xp, method):
    X = cloud(300)
    model = make(method).fit(xp(X))
    for name in ("dist_matrix_", "dissimilarity_matrix_"):
        getattr(model, name, None)
    stored = pickle.dumps(model)
    assert len(stored) < 8 * 300 * 300 / 4
    words = {arg for _, arg, _ in pickletools.genops(stored) if isinstance(arg, str)}
    modules = {word for word in words if word.startswith(("gpudr", "scipy", "sklearn", "cupy."))}
    assert modules == {"gpudr"}
    for twin in (pickle.loads(stored), copy.deepcopy(model)):
        assert_close(twin.transform(X[:9]), xp.back(model.transform(xp(X[:9]))), 1e-9)


@pytest.mark.parametrize("estimator", [gpudr.ClassicalMDS, gpudr.MDS, gpudr.Isomap])
def test_a_precomputed_matrix_is_not_pickled(estimator):
    D = table(cloud(400))
    model = estimator(metric="precomputed").fit(D)
    stored = pickle.dumps(model)
    assert len(stored) < D.size
    assert_close(pickle.loads(stored).transform(D[:5]), model.transform(D[:5]), 1e-9)


@pytest.mark.parametrize("method", ["classical", "mds", "isomap"])
def test_displaying_computes_nothing(method, monkeypatch):
    model = make(method).fit(cloud())
    monkeypatch.setattr(type(model), "_square", lambda *args: pytest.fail("it was computed"))
    assert type(model).__name__ in model._repr_html_()


@every_method
def test_a_tiny_limit_only_shrinks_blocks(method):
    X = cloud(230)
    with gpudr.config_context(memory_limit="20kB"):
        Y = make(method).fit_transform(X)
    assert_close(Y, make(method).fit_transform(X))
