"""The four estimators on CuPy against NumPy: fit and transform on Fashion-MNIST, in both dtypes.

It times nothing, so it also runs on the tests' emulator. The exit status is 1 if any differ.
"""

import sys

import numpy as np
from common import arguments, difference, fashion, header, row
from sklearn.base import clone

import gpudr

FITTED_IMAGES = 2000
NEW_IMAGES = 200
# The largest difference allowed, as a share of the largest coordinate.
TOLERANCES = {"float32": 1e-3, "float64": 1e-6}
ESTIMATORS = [gpudr.PCA(2), gpudr.ClassicalMDS(), gpudr.MDS(), gpudr.Isomap(n_neighbors=10)]


def maps(estimator, backend, fitted, new):
    model = clone(estimator).set_params(backend=backend)
    results = model.fit_transform(fitted), model.transform(new)
    assert model.backend_ == backend
    assert all(result.dtype == fitted.dtype for result in results)
    return results


def main():
    scale = ("--scale", {"type": float, "default": 1.0, "help": "multiplies the number of images"})
    args = arguments(__doc__, scale)
    if args.fashion is None:
        return "Name the folder of Fashion-MNIST's .gz files with --fashion."
    n = round(FITTED_IMAGES * args.scale)
    images = fashion(args.fashion, n + round(NEW_IMAGES * args.scale))
    print(f"{n} images fitted, and {len(images) - n} placed.\n")
    header("estimator", "dtype", "fit differs by", "transform differs by", "agrees")
    failed = False
    for estimator in ESTIMATORS:
        name = type(estimator).__name__
        if args.only not in name:
            continue
        for dtype, tolerance in TOLERANCES.items():
            fitted, new = np.split(images.astype(dtype), [n])
            on_gpu = maps(estimator, "cupy", fitted, new)
            on_host = maps(estimator, "numpy", fitted, new)
            gaps = list(map(difference, on_gpu, on_host))
            agrees = all(gap <= tolerance for gap in gaps)
            row(name, dtype, *(f"{gap:.1e}" for gap in gaps), "yes" if agrees else "NO")
            failed |= not agrees
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
