"""Dask arrays whose number of columns is not known until they are computed."""

import numpy as np
import pytest
from support import METHODS, assert_close, cloud, make

import gpudr

da = pytest.importorskip("dask.array")

X = cloud(60, 5)


@pytest.fixture
def lazy():
    padded = da.from_array(np.c_[np.zeros(len(X)), X], chunks=(20, 2))
    chosen = padded[:, padded.std(axis=0) > 0]
    yield chosen
    assert np.isnan(chosen.shape[1])  # the caller's array is as it was


@pytest.mark.parametrize("method", METHODS)
def test_estimators(lazy, method):
    model, expected = make(method), make(method)
    assert_close(np.asarray(model.fit_transform(lazy)), expected.fit_transform(X))
    assert_close(np.asarray(model.transform(lazy)), expected.transform(X))


def test_partial_fit(lazy):
    model = gpudr.PCA(2).partial_fit(lazy).partial_fit(lazy)
    assert_close(model.components_, gpudr.PCA(2).fit(X).components_)


def test_functions(lazy):
    assert_close(gpudr.pairwise_distances(lazy), gpudr.pairwise_distances(X))
    assert gpudr.metrics.trustworthiness(lazy, lazy) == 1
