import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.exceptions import ConvergenceWarning

from gpudr._algorithms.eigen.block_krylov import block_krylov
from gpudr._kernels import array_ops
from gpudr._runtime.devices.device import device_of

SPECTRA = {
    "indefinite": lambda n, rng: rng.normal(size=n) - 1,
    "mostly negative": lambda n, rng: np.r_[1, 0.5, -100 * rng.random(n - 2)],
    "rank-deficient": lambda n, rng: np.r_[3, 2, np.zeros(n - 2)],
    "clustered": lambda n, rng: np.r_[1, 1, 1 - 1e-7, 1 - 1e-4, rng.random(n - 4) * 0.99],
    "graded": lambda n, rng: 0.1 ** np.arange(n),
    "zero": lambda n, rng: np.zeros(n),
}


def solve(xp, values, k, rng):
    Q = np.linalg.qr(rng.normal(size=(len(values),) * 2))[0]
    A, start = xp(Q * values @ Q.T), xp(rng.normal(size=(len(values), k + 8)))
    with device_of(A).current():
        pairs = block_krylov(lambda V: A @ V, start, k, k + 8, np.dtype(float), device_of(A))
    return Q * values @ Q.T, pairs


@pytest.mark.parametrize("kind", SPECTRA)
@given(
    n=st.sampled_from([20, 67, 150]),
    k=st.integers(1, 5),
    seed=st.integers(0, 99),
    scale=st.sampled_from([1, 1e-12]),
)
def test_equals_a_dense_solve(xp, kind, n, k, seed, scale):
    rng = np.random.default_rng(seed)
    values = SPECTRA[kind](n, rng) * scale
    A, pairs = solve(xp, values, k, rng)
    norm, U = np.abs(values).max(), xp.back(pairs.vectors)[:, :k]
    np.testing.assert_allclose(
        pairs.values[:k], np.sort(values)[::-1][:k], rtol=0, atol=1e-11 * norm
    )
    np.testing.assert_allclose(A @ U, U * pairs.values[:k], rtol=0, atol=1e-6 * norm)
    np.testing.assert_allclose(U.T @ U, np.eye(k), atol=1e-12)


def test_says_when_it_stops_early(xp, monkeypatch):
    monkeypatch.setattr("gpudr._algorithms.eigen.block_krylov.MAX_PRODUCTS", 2)
    rng = np.random.default_rng(0)
    with pytest.warns(ConvergenceWarning, match="after 2 products"):
        solve(xp, rng.random(200), 2, rng)


@pytest.mark.parametrize("name", ["eigh", "eigvalsh", "svd", "qr"])
def test_matrices_too_large_for_cusolver_are_decomposed_on_the_host(xp, name, monkeypatch):
    A = np.cov(np.random.default_rng(0).normal(size=(6, 20)))
    expected = getattr(np.linalg, name)(A)
    device = device_of(xp(A))
    monkeypatch.setattr(array_ops, "CUSOLVER_ENTRIES", A.size - 1)
    if device.is_gpu:
        monkeypatch.delattr(device.xp.linalg, name)
    result = array_ops.decompose(name, xp(A), device)
    if name == "eigvalsh":
        result, expected = [result], [expected]
    for ours, theirs in zip(result, expected, strict=True):
        np.testing.assert_allclose(xp.back(ours), theirs)
