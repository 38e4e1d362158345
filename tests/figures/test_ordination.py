"""procrustes and fit_variables."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
import scipy.spatial
from scipy.stats import f_oneway
from sklearn.linear_model import LinearRegression
from support import assert_close, cloud
from vegan_results import each_source, load

import gpudr
from gpudr import PCA, ClassicalMDS, fit_variables, procrustes

NAMES = [f"site {k}" for k in range(30)]
MAP = pd.DataFrame(cloud(30, 2), NAMES, ["east", "north"])
META = pd.DataFrame(
    {
        "soil": np.where(MAP.east > 0, "peat", "clay"),
        "pH": MAP.north + cloud(30, 1, 1)[:, 0],
        "depth": cloud(30, 1, 2)[:, 0],
    },
    NAMES,
)


@each_source
@pytest.mark.parametrize("kind", ["plain", "unscaled"])
def test_procrustes_as_in_vegan(xp, source, kind):
    r = load(source)["procrustes"]
    fit = procrustes(xp(r["target"]), xp(r["moved"]), scale=kind == "plain")
    assert fit.scale == pytest.approx(r[kind]["scale"], rel=1e-12)
    assert fit.disparity == pytest.approx(r["symmetric"]["ss"], rel=1e-12)
    for name in ("rotation", "translation", "residuals"):
        np.testing.assert_allclose(xp.back(getattr(fit, name)), r[kind][name], atol=1e-12)


@pytest.mark.parametrize(("wide", "narrow"), [(3, 3), (3, 2), (2, 3), (1, 1)])
def test_procrustes_as_in_scipy(xp, wide, narrow):
    A, B = cloud(40, wide) + 5, cloud(40, narrow, 1) - 2
    fit = procrustes(xp(A), xp(B))
    A3, B3 = (np.pad(Y, ((0, 0), (0, max(wide, narrow) - Y.shape[1]))) for Y in (A, B))
    _, moved, disparity = scipy.spatial.procrustes(A3, B3)
    embedding = xp.back(fit.embedding)
    assert fit.disparity == pytest.approx(disparity, rel=1e-12)
    assert_close(embedding, moved * np.linalg.norm(A - A.mean(axis=0)) + A3.mean(axis=0), 1e-12)
    assert_close(embedding, fit.scale * B @ xp.back(fit.rotation) + xp.back(fit.translation), 1e-12)


@pytest.mark.parametrize("unit", [1e-150, 1, 1e150])
def test_indifferent_to_units_and_origin(unit):
    Y, values = MAP.to_numpy(), META[["pH", "depth"]].to_numpy()
    fit = procrustes((Y + 1e4) * unit, Y[:, ::-1] / unit)
    assert fit.disparity < 1e-20
    assert fit.scale == pytest.approx(unit * unit)
    moved = fit_variables((Y + 1e4) * unit, (values + 1e4) / unit)
    assert_close(moved.directions, fit_variables(Y, values).directions, 1e-9)
    assert_close(moved.r2, fit_variables(Y, values).r2, 1e-9)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("own", "other"), [(1e200, 1e-200), (1e-200, 1e200), (1e307, 1e307)])
def test_procrustes_across_the_range_of_float64(xp, own, other):
    A, B = cloud(40, 2) + 5, cloud(40, 2, 1) - 2
    fit, expected = procrustes(xp(A * own), xp(B * other)), procrustes(A, B)
    for name in ("embedding", "translation", "residuals"):
        assert_close(xp.back(getattr(fit, name)) / own, getattr(expected, name), 1e-12)
    assert fit.scale == pytest.approx(expected.scale * (own / other), rel=1e-12, abs=0)
    fit = procrustes(xp(A * own), xp(B * other), scale=False)
    unit = max(own, other)
    A, B = ((Y - Y.mean(axis=0)) * (size / unit) for Y, size in ((A, own), (B, other)))
    residuals = np.linalg.norm(A - B @ expected.rotation, axis=1)
    assert_close(xp.back(fit.residuals) / unit, residuals, 1e-12)


@pytest.mark.filterwarnings("error")
def test_variables_and_maps_near_the_largest_number(xp):
    Y, depth = MAP.to_numpy() / 4, np.sign(META.depth.to_numpy())
    fit = fit_variables(xp(Y * 1e308), {"depth": depth * 1e308, "soil": list(META.soil)})
    assert xp.back(fit.r2)[0] == pytest.approx(LinearRegression().fit(Y, depth).score(Y, depth))
    assert_close(xp.back(fit.centroids["soil"]["peat"]) / 1e308, Y[MAP.east > 0].mean(axis=0))


def test_a_far_point_moves_only_its_own_centroid():
    Y = MAP.copy()
    Y.loc[META.soil.idxmin()] = 1e20
    peat = fit_variables(Y, META).centroids["soil"]["peat"]
    assert_close(peat, MAP[META.soil == "peat"].mean())


def test_procrustes_matches_names():
    moved = 3 * MAP[["north", "east"]].iloc[::-1]
    moved.loc["another"] = 1.0
    fit = pickle.loads(pickle.dumps(procrustes(MAP, moved)))
    pd.testing.assert_frame_equal(fit.embedding, MAP)
    assert list(fit.residuals.index) == list(fit.sample_names) == NAMES
    fit = procrustes(ClassicalMDS().fit(MAP), ClassicalMDS().fit(MAP.iloc[::-1]))
    assert fit.disparity < 1e-20
    assert list(fit.sample_names) == NAMES


@each_source
def test_numeric_variables_as_in_vegan(xp, source):
    r = load(source)["envfit_vectors"]
    fit = fit_variables(xp(r["points"]), xp(r["env"]["values"]), permutations=4999)
    assert_close(xp.back(fit.directions), r["arrows"], 1e-10)
    assert_close(xp.back(fit.r2), r["r2"], 1e-10)
    assert_same_p(xp.back(fit.p_values), r["p_9999"])


@each_source
def test_a_factor_as_in_vegan(xp, source):
    r = load(source)["envfit_factor"]
    fit = fit_variables(xp(r["points"]), {"use": r["groups"]}, permutations=4999)
    assert list(fit.centroids["use"]) == r["levels"]
    assert_close([xp.back(at) for at in fit.centroids["use"].values()], r["centroids"], 1e-10)
    assert_close(xp.back(fit.r2), [r["r2"]], 1e-10)
    assert_same_p(xp.back(fit.p_values), [r["p_9999"]])


def assert_same_p(ours, theirs):
    """Within four standard errors of the two sets of permutations."""
    error = np.sqrt(ours * (1 - ours) * (1 / 5000 + 1 / 10_000))
    np.testing.assert_array_less(np.abs(ours - theirs), 4 * error)


def test_a_mixed_frame_is_matched_by_name_and_keeps_its_own():
    meta = META.iloc[::-1].copy()
    meta.loc["another"] = None, np.nan, 1.0
    fit = pickle.loads(pickle.dumps(fit_variables(MAP, meta)))
    assert list(fit.r2.index) == fit.names == ["pH", "depth", "soil"]
    assert fit.p_values is None
    line = LinearRegression().fit(MAP, META.pH)
    assert fit.r2["pH"] == pytest.approx(line.score(MAP, META.pH))
    assert_close(fit.directions.loc["pH", ["east", "north"]], line.coef_ / np.hypot(*line.coef_))
    assert_close(fit.centroids["soil"]["peat"], MAP[META.soil == "peat"].mean())


@pytest.mark.parametrize(
    "variables",
    [
        pl.from_pandas(META),
        pl.from_pandas(META).lazy(),
        dict(META.iloc[::-1].items()),
        META.to_dict("list"),
        META.assign(soil=META.soil == "peat"),
        META.assign(soil=pd.Categorical(1 * (META.soil == "peat"), [2, 1, 0])),
        META.convert_dtypes(),
    ],
)
def test_variables_as_people_hold_them(variables):
    fit = fit_variables(MAP, variables)
    assert fit.names == ["pH", "depth", "soil"]
    assert_close(fit.r2, fit_variables(MAP, META).r2, 1e-12)


def test_one_column_and_sparse_columns():
    r2 = fit_variables(MAP, META).r2
    assert fit_variables(MAP, META.soil[::-1]).r2["soil"] == pytest.approx(r2["soil"])
    assert fit_variables(MAP, list(META.pH)).r2 == pytest.approx([r2["pH"]])
    assert_close(fit_variables(MAP, sp.csr_array(META[["pH", "depth"]])).r2, r2[:2])
    F = f_oneway(*(part for _, part in MAP.north.groupby(META.soil))).statistic
    assert fit_variables(MAP.north, META.soil).r2["soil"] == pytest.approx(F / (F + 28))


def test_a_constant_variable_and_an_empty_axis(xp):
    Y = np.column_stack([MAP, np.zeros(30)])
    fit = fit_variables(xp(Y), {"same": [0.1] * 30, "east": MAP.east}, permutations=19)
    assert_close(xp.back(fit.directions), [[0, 0, 0], [1, 0, 0]], 1e-12)
    assert_close(xp.back(fit.r2), [0, 1], 1e-12)
    assert xp.back(fit.p_values).tolist() == [1, 0.05]


def test_a_short_axis_counts_unless_it_is_rounding(xp):
    north = {"north": MAP.north}
    fit = fit_variables(xp(MAP * [1e9, 1]), north)
    assert_close(xp.back(fit.directions), [[0, 1]])
    assert_close(xp.back(fit.r2), [1])
    line = fit_variables(xp(np.outer(MAP.east, [0.6, 0.8]) + 10, np.float32), north)
    assert_close(np.abs(xp.back(line.directions)), [[0.6, 0.8]], 1e-5)
    assert_close(xp.back(line.r2), [MAP.east.corr(MAP.north) ** 2], 1e-4)


def test_p_values_follow_the_seed_alone(xp):
    def p_values(Y, **options):
        return list(fit_variables(Y, META, permutations=99, **options).p_values)

    with gpudr.config_context(memory_limit="100kB"):
        assert p_values(xp(MAP)) == p_values(MAP)
    assert p_values(MAP) != p_values(MAP, random_state=1)


def test_float32_stays_float32(xp):
    Y = xp(MAP, np.float32)
    assert xp.back(procrustes(Y, Y).embedding).dtype == np.float32
    assert xp.back(fit_variables(Y, Y).directions).dtype == np.float32


def test_host_input_goes_to_the_gpu_on_request(cupy):
    assert_close(fit_variables(MAP, META, backend="cupy").r2, fit_variables(MAP, META).r2, 1e-12)
    assert_close(procrustes(MAP, -MAP, backend="cupy").embedding, MAP, 1e-12)


@pytest.mark.parametrize(
    ("call", "error", "match"),
    [
        (lambda: procrustes(MAP, MAP[1:]), ValueError, "moved has no entry named 'site 0'"),
        (lambda: procrustes(MAP, cloud(9)), ValueError, "30 points, but moved has 9"),
        (lambda: procrustes(MAP, 0 * MAP + 0.1), ValueError, "moved are in one place"),
        (lambda: procrustes(PCA().fit(MAP), MAP), TypeError, "fit_transform"),
        (lambda: fit_variables(MAP, META[1:]), ValueError, "no entry named 'site 0'"),
        (lambda: fit_variables(MAP, cloud(9)), ValueError, "each of 30 points"),
        (lambda: fit_variables(MAP, {"pH": [1, 2]}), ValueError, r"\['pH'\] must have"),
        (lambda: fit_variables(MAP, META[["soil", "soil"]]), ValueError, "repeat the name 'soil'"),
        (lambda: fit_variables(MAP, META[[]]), ValueError, "no column"),
        (lambda: fit_variables(MAP, META, permutations=-1), ValueError, "permutations"),
        (lambda: fit_variables(MAP, META.shift()), ValueError, "NaN.*'site 0', column 'pH'"),
        (lambda: fit_variables(MAP, META.soil.shift()), ValueError, "'site 0', column 'soil'"),
        (lambda: fit_variables(cloud(10**5), sp.csr_array((10**5, 10**6))), MemoryError, "some"),
    ],
)
def test_errors_name_the_cause(call, error, match):
    with pytest.raises(error, match=match):
        call()
