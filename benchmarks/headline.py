"""The headline jobs: whole `fit_transform` calls with default settings, beside the peer."""

from functools import cache, partial

import numpy as np
import scipy.sparse as sp
from common import (
    arguments,
    difference,
    fashion,
    header,
    peak,
    roll,
    row,
    s_curve,
    seconds,
    timed,
    versions,
)
from scipy.spatial.distance import pdist, squareform
from sklearn import decomposition, manifold
from sklearn.kernel_approximation import RBFSampler

import gpudr


def same_map(ours, theirs):
    return f"maps differ by {difference(ours, theirs):.0e}"


def isomap(X):
    ours, theirs = gpudr.Isomap(n_neighbors=10), manifold.Isomap(n_neighbors=10, n_jobs=-1)
    return lambda: ours.fit_transform(X), lambda: theirs.fit_transform(X), same_map


def mds(D, metric, given_start):
    start = gpudr.ClassicalMDS(metric="precomputed").fit_transform(D) if given_start else None
    options = {"metric": "precomputed", "metric_mds": metric, "init": "classical_mds"}

    def stress(Y):
        return gpudr.metrics.stress(
            D, Y, metric="precomputed", metric_mds=metric, normalized=not metric
        )

    return (
        lambda: gpudr.MDS(**options).fit_transform(D, init=start),
        lambda: manifold.MDS(**options, n_jobs=-1).fit_transform(D, init=start),
        lambda ours, theirs: f"stress {stress(ours) / stress(theirs):.6f} of the peer's",
    )


def classical(D):
    ours, theirs = (m.ClassicalMDS(metric="precomputed") for m in (gpudr, manifold))
    return lambda: ours.fit_transform(D), lambda: theirs.fit_transform(D), same_map


def classical_by_fsvd(D):
    from skbio import DistanceMatrix
    from skbio.stats.ordination import pcoa

    matrix = DistanceMatrix(D, validate=False)
    return (
        classical(D)[0],
        lambda: pcoa(matrix, method="fsvd", dimensions=2, seed=0).samples.to_numpy(),
        lambda ours, theirs: f"the peer is off by {difference(abs(theirs), abs(ours)):.0e}",
    )


def exact_scores(X):
    X = X.toarray() if sp.issparse(X) else X.astype(np.float64, copy=False)
    solver = "covariance_eigh" if len(X) > X.shape[1] else "full"
    return decomposition.PCA(min(150, *X.shape), svd_solver=solver).fit_transform(X)


def pca(X, k, reference=None):
    def errors(ours, theirs):
        exact = (reference or partial(exact_scores, X))()[:, :k]
        return f"error {difference(ours, exact):.0e}, the peer's {difference(theirs, exact):.0e}"

    ours, theirs = gpudr.PCA(k), decomposition.PCA(k, random_state=0)
    return lambda: ours.fit_transform(X), lambda: theirs.fit_transform(X), errors


def trustworthiness(X):
    Y = gpudr.PCA(2).fit_transform(X)
    return (
        lambda: gpudr.metrics.trustworthiness(X, Y),
        lambda: manifold.trustworthiness(X, Y),
        lambda ours, theirs: f"values differ by {abs(ours - theirs):.0e}",
    )


def jobs(folder):
    def images(n):
        return fashion(folder, n)

    def table(n):
        return squareform(pdist(images(n)))

    @cache
    def fourier_features():
        sampler = RBFSampler(gamma="scale", n_components=4000, random_state=0)
        X = sampler.fit_transform(images(10_000) / 255).astype(np.float32)
        return X, cache(partial(exact_scores, X))

    def fourier_pca(k):
        X, reference = fourier_features()
        return pca(X, k, reference)

    def third_filled():
        return sp.random_array((300, 20_000), density=1 / 3, format="csr", rng=0)

    def narrow():
        return np.random.default_rng(0).normal(size=(2_000_000, 20)) * np.arange(1, 21) + 100

    yield "Isomap, noisy Swiss roll, 10,000", lambda: isomap(roll(10_000))
    yield "Isomap, noisy S-curve, 10,000", lambda: isomap(s_curve(10_000))
    yield "PCA, 2,000,000 x 20, 2 components", lambda: pca(narrow(), 2)
    yield "PCA, sparse 300 x 20,000, a third filled, 50 components", lambda: pca(third_filled(), 50)
    yield "trustworthiness, noisy Swiss roll, 10,000", lambda: trustworthiness(roll(10_000))
    if folder is None:
        return
    yield "Isomap, images, 10,000", lambda: isomap(images(10_000))
    yield "metric MDS, table of 3,000, start given", lambda: mds(table(3000), True, True)
    yield "metric MDS, table of 3,000", lambda: mds(table(3000), True, False)
    yield "non-metric MDS, table of 1,000", lambda: mds(table(1000), False, False)
    yield "classical MDS, table of 5,000", lambda: classical(table(5000))
    yield "classical MDS, table of 5,000, fsvd", lambda: classical_by_fsvd(table(5000))
    yield "PCA, 60,000 x 784, 10 components", lambda: pca(images(60_000), 10)
    # Whole numbers are squared in float32, so the same images also appear as fractions.
    yield "PCA, 60,000 x 784 scaled to 0..1, 10 components", lambda: pca(images(60_000) / 255, 10)
    for k in (10, 30, 80, 150):
        name = f"PCA, 10,000 x 4,000 Fourier features, float32, {k} components"
        yield name, partial(fourier_pca, k)
    yield "PCA, 5,000 x 784, 50 components", lambda: pca(images(5000), 50)
    yield "PCA, 784 x 20,000, 50 components", lambda: pca(images(20_000).T.copy(), 50)
    yield "trustworthiness, images, 10,000", lambda: trustworthiness(images(10_000))


if __name__ == "__main__":
    args = arguments(__doc__)
    print(versions())
    header("job", "gpudr", "peer", "ratio", "peak memory", "check")
    for name, make in jobs(args.fashion):
        if args.only in name:
            ours, theirs, check = make()
            our_time, result = timed(ours)
            their_time, expected = timed(theirs, warm=not name.startswith("Isomap"))
            ratio, size = f"{their_time / our_time:.1f}", f"{peak(ours) / 1e6:.0f} MB"
            row(name, seconds(our_time), seconds(their_time), ratio, size, check(result, expected))
