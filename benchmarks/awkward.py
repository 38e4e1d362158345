"""Isomap of awkward data beside plain data of its size. Each should take at most twice as long."""

import numpy as np
from common import arguments, header, row, seconds, timed, versions

from gpudr import Isomap

# Points, features and landmarks.
SIZES = [(5_000, 3, None), (5_000, 8, None), (5_000, 100, None)]
SIZES += [(100_000, 3, 64), (30_000, 8, 64), (20_000, 100, 64)]


def plain(n, d, rng):
    return rng.normal(size=(n, d))


def clusters(n, d, rng, count=10):
    centers = rng.uniform(-50, 50, (count, d))
    return plain(n, d, rng) + centers[rng.integers(count, size=n)]


def small_clusters(n, d, rng):
    return 0.1 * plain(n, d, rng) + rng.uniform(-50, 50, (n // 100, d)).repeat(100, axis=0)


def ratings(n, d, rng):
    return rng.integers(1, 6, (n, d)).astype(float)


def half_zero(n, d, rng):
    return plain(n, d, rng) * (rng.random((n, 1)) < 0.5)


def fill_value(n, d, rng):
    X = plain(n, d, rng)
    X[rng.random(n) < 1 / 3, 0] = 99999
    return X


AWKWARD = {
    "10 clusters": clusters,
    "clusters of 100": small_clusters,
    "ratings": ratings,
    "half zero": half_zero,
    "99999": fill_value,
}


def fit_time(make, n, d, n_landmarks):
    X = make(n, d, np.random.default_rng(0))
    model = Isomap(n_neighbors=10, n_landmarks=n_landmarks, random_state=0)
    return timed(lambda: model.fit(X), budget=0.3)[0]


def main():
    size = {"type": int, "nargs": 3, "metavar": ("POINTS", "FEATURES", "LANDMARKS")}
    options = arguments(__doc__, ("--size", size))
    kinds = {name: make for name, make in AWKWARD.items() if options.only in name}
    print(versions())
    header("points", "features", "landmarks", "plain", *kinds)
    for n, d, n_landmarks in [options.size] if options.size else SIZES:
        base = fit_time(plain, n, d, n_landmarks or None)
        ratios = [fit_time(make, n, d, n_landmarks or None) / base for make in kinds.values()]
        row(f"{n:,}", d, n_landmarks or "none", seconds(base), *(f"{r:.1f}x" for r in ratios))


if __name__ == "__main__":
    main()
