"""What whole fits ask of a GPU, as the emulator counts it. None of these figures is a time.

    GPU_EMULATOR_GIB=80 tests/emulator/run python benchmarks/counts.py --fashion FOLDER

The input is float32, on the device, and an image is every twelfth of its pixels. Bytes are for
each of the n² entries of the matrix.
"""

import cupy
import numpy as np
from common import arguments, fashion, header, row
from gpu_emulator.counters import counting
from sklearn.datasets import make_s_curve

import gpudr

N = 3000
MEASURES = {
    "launches and library calls": lambda counts, n: counts["launches"] + counts["library_calls"],
    "syncs": lambda counts, n: counts["syncs"],
    "kernel bytes read": lambda counts, n: counts["bytes_read"] / n**2,
    "kernel bytes": lambda counts, n: (counts["bytes_read"] + counts["bytes_written"]) / n**2,
    "bytes to the host": lambda counts, n: counts["bytes_to_host"] / n**2,
}


def fits(folder):
    """Each has a name, an estimator, a function that makes its input, and its limits."""

    def images(n=N):
        return fashion(folder, n)[:, ::12]

    return [
        (
            "MDS(n_init=1), images",
            gpudr.MDS(n_init=1),
            images,
            {"launches and library calls": 800, "syncs": 70},
        ),
        (
            "ClassicalMDS, table",
            gpudr.ClassicalMDS(metric="precomputed"),
            lambda: gpudr.pairwise_distances(images(), backend="numpy"),
            {"launches and library calls": 220, "kernel bytes": 40},
        ),
        (
            "Isomap, noisy S-curve",
            gpudr.Isomap(n_neighbors=10),
            lambda: make_s_curve(N, noise=0.02, random_state=0)[0],
            {"kernel bytes read": 480},
        ),
        ("Isomap, images", gpudr.Isomap(n_neighbors=10), images, {"kernel bytes read": 700}),
        (
            "non-metric MDS, images",
            gpudr.MDS(metric_mds=False, n_init=1),
            lambda: images(N // 2),
            {"bytes to the host": 0.5},
        ),
    ]


if __name__ == "__main__":
    args = arguments(__doc__, ("--detail", {"action": "store_true", "help": "print every counter"}))
    if not args.fashion:
        raise SystemExit("This needs --fashion FOLDER.")
    gpudr.PCA(1).fit(cupy.eye(2))  # so that the first row does not count the check of the device
    header("fit", "n", "measure", "count", "at most", "met")
    for name, estimator, make_input, limits in fits(args.fashion):
        if args.only not in name:
            continue
        X = cupy.asarray(make_input(), np.float32)
        with counting(sites=args.detail) as counts:
            estimator.fit(X)
        for measure, limit in limits.items():
            count = MEASURES[measure](counts, len(X))
            row(name, len(X), measure, f"{count:.4g}", limit, "yes" if count <= limit else "NO")
        if args.detail:
            print(*(f"{key} {value}" for key, value in sorted(counts.items())), sep="\n")
