"""What `prune_shortcuts=True` gains on noisy rolls, what it does to clean data, and its cost."""

from functools import partial
from itertools import product

import numpy as np
from common import arguments, fashion, header, row, seconds, timed, versions
from scipy.spatial import procrustes
from scipy.stats import spearmanr
from sklearn.datasets import load_digits, make_swiss_roll

from gpudr import Isomap, metrics

FIRST_SEED = 2_000_000  # the method was tuned on lower ones
UNROLLED = 0.99  # the rank correlation of the first axis with the position along the roll
NEIGHBORS = (8, 10, 12, 15)
# Noise, and the fraction of the points that are strewn over the roll's bounding box.
ROLLS = [(0.7, 0), (0.8, 0), (0.2, 0.01), (0.2, 0.03)]


def both_fits(X, k, **options):
    return [Isomap(n_neighbors=k, prune_shortcuts=on, **options).fit(X) for on in (False, True)]


def noisy_roll(n, noise, strays, seed):
    """The points, and their positions along the roll: NaN for strays."""
    X, position = make_swiss_roll(n, noise=noise, random_state=seed)
    count = round(strays * n)
    X[:count] = np.random.default_rng(seed).uniform(X.min(axis=0), X.max(axis=0), (count, 3))
    position[:count] = np.nan
    return X, position


def unrolled(Y, position):
    return abs(spearmanr(Y[:, 0], position, nan_policy="omit")[0]) > UNROLLED


def rolls(options):
    header("points", "noise", "strays", "rolls", "unrolled: plain", "pruned", "new points too")
    seeds = iter(range(FIRST_SEED, 2 * FIRST_SEED))
    for n, (noise, strays) in product(options.sizes, ROLLS):
        results = []
        for k in NEIGHBORS * max(1, options.points // n):
            X, position = noisy_roll(n, noise, strays, next(seeds))
            new, new_position = noisy_roll(500, noise, strays, next(seeds))
            plain, pruned = both_fits(X, k, n_landmarks=options.landmarks)
            placed = unrolled(pruned.transform(new), new_position)
            results.append([unrolled(m.embedding_, position) for m in (plain, pruned)] + [placed])
        row(f"{n:,}", noise, f"{strays:.0%}", len(results), *np.sum(results, axis=0))


def even(n, rng):
    return rng.random((n, 2))


def thinning(n, rng):
    """The density falls twentyfold along the sheet."""
    return np.c_[np.log1p(rng.random(n) * (1 / 20 - 1)) / np.log(1 / 20), rng.random(n)]


def clumped(n, rng):
    """Half of the points are in eight clumps."""
    clumps = rng.uniform(0.15, 0.85, (8, 2))[rng.integers(8, size=n // 2)]
    return np.r_[even(n // 2, rng), clumps + rng.normal(size=(n // 2, 2)) * [0.01, 0.04]]


def holed(n, rng):
    flat = even(2 * n, rng)
    return flat[np.abs(flat - 0.5).max(axis=1) > 0.2][:n]


def sheets(options):
    """S-curves. The error is Procrustes' disparity from the flat sheet."""
    header("sheet", "neighbours", "edges dropped", "mean error: plain", "pruned", "worst rise")
    rng = np.random.default_rng(FIRST_SEED)
    for sample, k in product((even, holed, thinning, clumped), (5, 8, 10, 15)):
        errors, dropped = [], []
        for _ in range(5):
            flat = (sample(3000, rng) - [0.5, 0]) * [3 * np.pi, 2]
            t, width = flat.T
            models = both_fits(np.c_[np.sin(t), width, np.sign(t) * (np.cos(t) - 1)], k)
            errors.append([procrustes(flat, model.embedding_)[2] for model in models])
            dropped.append(1 - models[1].graph_.nnz / models[0].graph_.nnz)
        figures = *np.mean(errors, axis=0), np.diff(errors).max()
        row(sample.__name__, k, f"{np.mean(dropped):.3%}", *(f"{e:.5f}" for e in figures))


def images(options):
    header("images", "neighbours", "edges dropped", "trustworthiness: plain", "pruned")
    sets = {"digits": load_digits().data}
    if options.fashion:
        sets["Fashion-MNIST, 10,000"] = fashion(options.fashion, 10_000)
    for (name, X), k in product(sets.items(), (5, 8, 10, 15)):
        models = both_fits(X, k)
        scores = (f"{metrics.trustworthiness(X, model.embedding_):.4f}" for model in models)
        row(name, k, f"{1 - models[1].graph_.nnz / models[0].graph_.nnz:.3%}", *scores)


def cost(options):
    """The rolls have no shortcuts, so that both fits go on to the same work."""
    header("data", "landmarks", "plain", "added")
    jobs = [(f"roll of {n:,}", noisy_roll(n, 0.3, 0, FIRST_SEED)[0], None) for n in options.sizes]
    jobs.append(("roll of 100,000", noisy_roll(100_000, 0.3, 0, FIRST_SEED)[0], 128))
    if options.fashion:
        jobs.append(("10,000 images", fashion(options.fashion, 10_000), None))
    for name, X, n_landmarks in jobs:
        models = both_fits(X, 10, n_landmarks=n_landmarks)
        plain, pruned = (timed(partial(m.fit, X), budget=1, warm=False)[0] for m in models)
        row(name, n_landmarks or "none", seconds(plain), f"{pruned / plain - 1:.0%}")


def main():
    sizes = {"type": int, "nargs": "+", "default": [2_000, 5_000, 20_000]}
    points = {"type": int, "default": 20_000, "help": "in all the rolls of one setting"}
    landmarks = {"type": int, "help": "for the rolls, whose fits are otherwise exact"}
    options = arguments(
        __doc__, ("--sizes", sizes), ("--points", points), ("--landmarks", landmarks)
    )
    print(versions())
    for table in (rolls, sheets, images, cost):
        if options.only in table.__name__:
            print()
            table(options)


if __name__ == "__main__":
    main()
