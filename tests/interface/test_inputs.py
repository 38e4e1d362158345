"""Data as people hold it gives the result of a clean array, or a message that names the cause."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from support import METHODS, assert_close, cloud, make

import gpudr
from gpudr._runtime.devices.device import to_host
from gpudr._runtime.devices.gpu import gpu_problem

X = np.round(cloud(60, 4) * 30) + 100  # exact in every dtype below


def read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


FORMS = {
    "list": X.tolist(),
    "uint8": X.astype(np.uint8),
    "float16": X.astype(np.float16),
    "long double": X.astype(np.longdouble),
    "objects": X.astype(object),
    "fortran": np.asfortranarray(X),
    "strided": np.repeat(X, 2, axis=1)[::-1, ::2][::-1],
    "read-only": read_only(X),
    "big-endian": X.astype(">f8"),
    "nothing masked": np.ma.masked_array(X),
    "pandas": pd.DataFrame(X),
    "nullable": pd.DataFrame(X).astype({0: "Int64", 1: "Float32", 2: "UInt8"}),
    "pandas objects": pd.DataFrame(X).astype({0: object}),
    "polars": pl.DataFrame(X).cast({"column_0": pl.Int16}),
    "csr": sp.csr_matrix(X),
    "coo": sp.coo_array(X.astype(int)),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("method", METHODS)
def test_forms(method, form):
    expected, model = make(method).fit(X), make(method)
    Y = model.fit_transform(FORMS[form])
    assert type(Y) is np.ndarray
    assert Y.dtype == np.float64
    assert_close(Y, expected.fit_transform(X))
    assert_close(model.transform(FORMS[form]), expected.transform(X))


@pytest.mark.filterwarnings("ignore:The number of connected components")
@pytest.mark.parametrize("method", METHODS)
def test_booleans(method):
    B = cloud(60, 30) > 0
    for given in (B, pd.DataFrame(B, dtype="boolean"), pl.DataFrame(B)):
        assert_close(make(method).fit_transform(given), make(method).fit_transform(B * 1.0))


@pytest.mark.parametrize("library", ["torch", "jax.numpy"])
@pytest.mark.parametrize("method", METHODS)
def test_other_libraries_get_their_own_arrays_back(library, method):
    module = pytest.importorskip(library)
    given = module.asarray(X.astype(np.float32))
    if library == "torch":
        given.requires_grad = True
    model = make(method).fit(given)
    assert model.backend_ == "numpy"
    for result in (model.fit_transform(given), model.transform(given)):
        assert type(result) is type(given)
        assert result.dtype == given.dtype
    assert_close(model.fit_transform(given), make(method).fit_transform(X), 2e-3)


def with_entry(value, dtype=float):
    result = X.astype(dtype)
    result[7, 2] = value
    return result


def with_column(values):
    return pd.DataFrame(X[:, :3], columns=list("abc")).assign(kind=values)


REFUSED = {
    "NaN .* row 7, column 2": with_entry(np.nan),
    "infinity at row 7, column 2": with_entry(-np.inf),
    r"missing value\) at row 7, column 2": np.ma.masked_invalid(with_entry(np.inf)),
    "NaN .*row 7, column 2": sp.csc_array(with_entry(np.nan)),
    "NaN.* row 7, column 2": with_entry(None, object),
    "NaN .* column 'kind'": with_column(pd.array([*range(59), None], "Int64")),
    "NaN .* column 'column_2'": pl.DataFrame(with_entry(np.nan)).fill_nan(None),
    "'seven' at row 7, column 2": with_entry("seven", object).tolist(),
    "'kind'": with_column("setosa"),
    "'kind' of X has dtype category": with_column(pd.Categorical(range(60))),
    "'kind' of X has dtype datetime": with_column(pd.Timestamp(0)),
    "'kind' of X has dtype String": pl.DataFrame(X[:, :3]).with_columns(kind=pl.lit("a")),
    "Complex": X + 0j,
    "differ in length": [[1, 2], [3]],
    "Reshape": X[:, 0],
    "0 sample": X[:0],
}


@pytest.mark.filterwarnings("ignore:X has feature names")
@pytest.mark.parametrize("message", REFUSED)
@pytest.mark.parametrize("method", ["pca", "classical", "mds", "isomap"])
def test_refusals(method, message):
    for call in (make(method).fit, make(method).fit(X).transform, gpudr.pairwise_distances):
        with pytest.raises(ValueError, match=message):
            call(REFUSED[message])


@pytest.mark.parametrize("method", METHODS)
def test_not_finite_on_a_device(xp, method):
    for call in (make(method).fit, make(method).fit(xp(X)).transform):
        with pytest.raises(ValueError, match=r"NaN .* row 7, column 2"):
            call(xp(with_entry(np.nan)))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("columns", [[400, 500, 600, 700], [0, 1, 2, 3], list("abcd")])
def test_reordered_columns_are_refused(method, columns):
    frame = pd.DataFrame(X, columns=columns)
    with pytest.raises(ValueError, match=f"label {columns[-1]} where {columns[0]}"):
        make(method).fit(frame).transform(frame.iloc[:, ::-1])


@pytest.mark.parametrize("method", METHODS)
def test_frames_as_output(xp, method):
    model = make(method).set_output(transform="pandas")
    frame = pd.DataFrame(X, index=np.arange(60)[::-1], columns=list("abcd"))
    assert model.fit_transform(frame).index.equals(frame.index)
    assert model.transform(frame[:5]).index.equals(frame.index[:5])
    assert_close(model.fit_transform(xp(X)).to_numpy(), make(method).fit_transform(X))


@pytest.mark.parametrize("method", METHODS)
def test_identical_rows(xp, method):
    model = make(method)
    X = xp(np.full((250, 3), 0.1))
    assert (xp.back(model.fit_transform(X)) == 0).all()
    assert (xp.back(model.transform(X)) == 0).all()
    for name, value in vars(model).items():
        if name.endswith("_") and name != "backend_":
            assert np.isfinite(to_host(value)).all(), name


@pytest.mark.parametrize(
    "model",
    [
        gpudr.ClassicalMDS(3),
        gpudr.ClassicalMDS(3, metric="manhattan"),
        gpudr.MDS(3),
        gpudr.Isomap(n_neighbors=1, n_components=3),
    ],
)
def test_more_dimensions_than_points(xp, model):
    assert_close(model.fit_transform(xp([[0, 0, 0], [0, 2, 0]])), [[1, 0, 0], [-1, 0, 0]])


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (gpudr.Isomap(n_neighbors=60), "n_neighbors = 60 and n_samples = 60"),
        (gpudr.Isomap(radius=1), "Both n_neighbors and radius"),
        (gpudr.Isomap(n_neighbors=None), "Neither"),
        (gpudr.Isomap(path_method="BF"), "path_method must be one of .*'relax'"),
        (gpudr.Isomap(n_landmarks=2), "n_landmarks must be an integer of at least 3"),
        (gpudr.Isomap(n_jobs=0), "n_jobs"),
        (gpudr.ClassicalMDS(0), "n_components must be an integer of at least 1 or None; got 0"),
        (gpudr.ClassicalMDS(metric="cosin"), "cosine.*got 'cosin'"),
        (gpudr.ClassicalMDS(metric_params={"q": 1}), "no parameter 'q'"),
        (gpudr.MDS(eps=float("nan")), "eps"),
        (gpudr.MDS(metric_mds=False, weighting="sammon"), "metric_mds=True"),
        (gpudr.PCA(backend="cuda"), "backend must be one of .*'cupy'"),
    ],
)
def test_impossible_parameters(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X)


@pytest.mark.parametrize("method", METHODS)
def test_an_unusable_backend_is_never_replaced(method):
    if not gpu_problem():
        pytest.skip("a GPU is usable")
    with pytest.raises(RuntimeError, match=r"backend='cupy' cannot run: CuPy .* backend='numpy'"):
        make(method, backend="cupy").fit(X)


def test_a_tensor_result_is_not_copied():
    torch = pytest.importorskip("torch")
    X = torch.from_numpy(cloud(700))
    tracemalloc.start()
    with gpudr.config_context(backend="numpy", memory_limit="5MB"):
        D = gpudr.pairwise_distances(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * D.numel() * 8
