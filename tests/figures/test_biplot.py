import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from pictures import IRIS, captions, cloud, in_order, labelled, offsets, render
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import assert_close, assert_same_but_signs
from vegan_results import each_source, load

from gpudr import PCA, fit_variables, plot

FLOWERS = pd.DataFrame(IRIS.data, columns=IRIS.feature_names)


def arrows(ax, names):
    """In their own units, by the factor that the picture gives."""
    factor = float(captions(ax)[-1].split("× ")[1].split(",")[0])
    tips = np.array([labelled(ax)[str(name)] for name in names])
    return (tips - offsets(ax).mean(axis=0)) / factor


@pytest.mark.parametrize("whiten", [False, True])
def test_scores_times_loadings_give_back_the_data(xp, whiten):
    X = cloud(30, 2) @ cloud(2, 5) + 3
    ax = plot.biplot(PCA(2, whiten=whiten).fit(xp(X)), xp(X))
    assert len(ax.patches) == 5
    assert_close(offsets(ax) @ arrows(ax, range(5)).T, X - X.mean(axis=0), 1e-9)


def test_loadings_of_other_axes_in_a_pipeline():
    model = make_pipeline(StandardScaler(), PCA()).fit(FLOWERS)
    ax = plot.biplot(model, FLOWERS, IRIS.target, components=(2, 3), hulls=True)
    assert ax.get_xlabel() == "PC 2 (22.9%)"
    assert_close(arrows(ax, FLOWERS), model[-1].components_[1:3].T)


def test_the_loadings_of_a_scaled_pca_are_those_of_the_correlations():
    ax = plot.biplot(PCA(scale=True).fit(FLOWERS), FLOWERS)
    assert_same_but_signs(arrows(ax, FLOWERS), np.linalg.eigh(FLOWERS.corr())[1][:, [3, 2]])


@each_source
def test_fitted_variables_as_in_vegan(source):
    r = load(source)["envfit_vectors"]
    env = pd.DataFrame(r["env"]["values"], columns=r["env"]["columns"])
    ax = plot.biplot(r["points"], env)
    assert_close(arrows(ax, env), r["arrows"] * np.sqrt(r["r2"])[:, None])
    r = load(source)["envfit_factor"]
    found = labelled(plot.biplot(r["points"], {"use": r["groups"]}))
    assert_close([found[f"use: {level}"] for level in r["levels"]], r["centroids"])


@each_source
@pytest.mark.parametrize("form", [np.array, sp.csr_array])
def test_species_as_in_vegan(source, form):
    r = load(source)
    ax = plot.biplot(r["wascores"]["points"], species=form(r["counts"]), max_variables=None)
    expected = np.array(r["wascores"]["plain"])
    assert_close(in_order(np.asarray(ax.collections[1].get_offsets())), in_order(expected), 1e-10)


def test_variables_and_species_are_matched_by_name_and_stay_text():
    Y = pd.DataFrame([[0, 0], [2, 0], [0, 2], [2, 2]], list("abcd"))
    counts = pd.DataFrame({r"$\oak$": [3, 1, 0, 0], "absent": 0}, list("abcd"))[::-1]
    ax = plot.biplot(Y, pd.DataFrame({r"$\pH$": Y[1]})[::-1], species=counts)
    render(ax)
    assert labelled(ax)[r"$\oak$"] == (0.5, 0)
    assert_close(arrows(ax, [r"$\pH$"]), [[0, 1]])
    assert ax.texts[-1].get_text() == "1 of 2 species"


def test_only_the_strong_and_the_significant():
    Y, noise = cloud(40, 2), np.random.default_rng(2).normal(size=(3, 40))
    variables = {"strong": Y[:, 0], "weak": Y[:, 1] + noise[0], "none": noise[1], "f": noise[2] > 0}
    fit = fit_variables(Y, variables, permutations=99)
    assert list(labelled(plot.biplot(Y, fit, max_p=0.01))) == ["strong", "weak"]
    ax = plot.biplot(Y, fit, max_variables=1)
    assert list(labelled(ax)) == ["strong", "f: False", "f: True"]
    assert ax.texts[-1].get_text() == "1 of 3 arrows"


def test_a_fit_in_more_dimensions_is_told():
    Y = cloud(40, 4)
    for k in (2, 4):
        ax = plot.biplot(Y, fit_variables(Y[:, :k], {"depth": Y.sum(axis=1)}))
        assert captions(ax)[1:] == ["variables were fitted in 4 dimensions"] * (k == 4)


def test_a_pca_with_its_data_takes_other_variables():
    ax = plot.biplot(PCA(2).fit(FLOWERS), {"kind": IRIS.target}, X=FLOWERS)
    assert list(labelled(ax)) == ["kind"]


@pytest.mark.parametrize(
    ("call", "error", "match"),
    [
        (lambda: plot.biplot(cloud()), TypeError, "variables or species"),
        (lambda: plot.biplot(PCA().fit(cloud())), TypeError, "its data"),
        (lambda: plot.biplot(cloud(), cloud(), max_p=0.05), ValueError, "permutations"),
        (lambda: plot.biplot(cloud(), cloud(), components=[1]), ValueError, "two components"),
        (lambda: plot.biplot(cloud(), species=cloud()), ValueError, "zero or more"),
        (lambda: plot.biplot(cloud(), species=np.eye(3)), ValueError, "each of 40"),
    ],
)
def test_errors_name_the_cause_and_leave_no_figure(call, error, match):
    with pytest.raises(error, match=match):
        call()
    assert not plt.get_fignums()
