"""Known figures, and the results that R computes."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.distance import squareform
from scipy.stats import spearmanr
from sklearn.datasets import load_iris, make_s_curve
from support import assert_close, assert_same_but_signs

from gpudr import MDS, PCA, ClassicalMDS, Isomap, metrics

pytestmark = pytest.mark.reference

# Written by make_r_results.R, in the same folder.
R_RESULTS = json.loads((Path(__file__).parents[1] / "data" / "r_results.json").read_text())


def test_iris(xp):
    X = xp(load_iris().data)
    assert PCA(3).fit(X).unexplained_variance_ratio_ == pytest.approx(0.005212, abs=5e-7)
    assert PCA(1).fit(X).unexplained_variance_ratio_ == pytest.approx(0.07538, abs=5e-6)
    assert xp.back(ClassicalMDS().fit(X).eigenvalues_) == pytest.approx([630.008, 36.158], abs=5e-4)
    assert MDS().fit(X).stress_ <= 111.2


def test_isomap_unrolls_the_s_curve(xp):
    X, position = make_s_curve(500, noise=0.1, random_state=42)

    def agreement(estimator):
        return abs(spearmanr(xp.back(estimator.fit_transform(xp(X)))[:, 0], position).statistic)

    assert agreement(Isomap(n_neighbors=10)) > 0.998
    assert agreement(ClassicalMDS()) == pytest.approx(0.91, abs=0.01)


def test_cmdscale(xp):
    r = R_RESULTS["roads"]
    model = ClassicalMDS(metric="precomputed").fit(xp(r["condensed_distances"]))
    assert_same_but_signs(model.embedding_, r["cmdscale"]["points"], 1e-10)
    assert_close(model.eigenvalues_, r["cmdscale"]["eigenvalues"][:2], 1e-12)
    assert model.goodness_of_fit() == pytest.approx(r["cmdscale"]["goodness_of_fit"])


@pytest.mark.parametrize("correction", ["lingoes", "cailliez"])
def test_corrections(xp, correction):
    r = R_RESULTS["roads"]
    D = xp(squareform(r["condensed_distances"]))
    model = ClassicalMDS(metric="precomputed", correction=correction).fit(D)
    assert model.additive_constant_ == pytest.approx(r[correction]["constant"], rel=1e-10)
    assert_close(model.eigenvalues_, r[correction]["eigenvalues"], 1e-10)
    assert_same_but_signs(model.embedding_, r[correction]["points"], 1e-10)


def test_sammon_and_isomds(xp):
    r = R_RESULTS["roads"]
    D = xp(r["condensed_distances"])
    assert MDS(metric="precomputed", weighting="sammon").fit(D).stress_ < 1.02 * r["sammon_stress"]
    ordinal = MDS(metric="precomputed", metric_mds=False).fit(D)
    assert ordinal.stress_ < 1.02 * r["isoMDS_stress1"]
    options = {"metric": "precomputed", "metric_mds": False, "normalized": True}
    assert metrics.stress(D, ordinal.embedding_, **options) == pytest.approx(ordinal.stress_)


def test_vegan_isomap(xp):
    r = R_RESULTS["isomap"]
    model = Isomap(n_neighbors=r["n_neighbors"], metric="precomputed")
    assert_same_but_signs(model.fit_transform(xp(r["condensed_distances"])), r["points"], 1e-10)
    assert_close(model.eigenvalues_, r["eigenvalues"], 1e-10)


def test_prcomp(xp):
    r = R_RESULTS["prcomp"]
    model = PCA()
    assert_same_but_signs(model.fit_transform(xp(r["data"])), r["scores"], 1e-10)
    np.testing.assert_allclose(xp.back(model.explained_variance_), r["variances"], rtol=1e-10)
