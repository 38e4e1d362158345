"""A fresh process beside scikit-learn's, and the time that the first fit ever spends compiling."""

import compileall
import os
import statistics
import subprocess
import sys
import tempfile
import time

from common import header, row, seconds, versions

import gpudr

SMALL = """
from sklearn.datasets import make_s_curve
from {} import Isomap
Isomap(n_neighbors=10).fit_transform(make_s_curve(500, noise=0.1, random_state=42)[0])
"""
FIRST = """
import time, numpy as np, gpudr
from sklearn.datasets import make_swiss_roll
gpudr.set_config(backend="numpy")  # "auto" would also import CuPy, if it is installed
roll, cloud = make_swiss_roll(5000, random_state=0)[0], np.random.default_rng(0).random((5000, 50))
def once():
    start = time.perf_counter()
    gpudr.{}
    return time.perf_counter() - start
print(once() - once())
"""
FITS = [
    "Isomap(n_neighbors=10).fit(roll)",
    "Isomap(n_neighbors=10).fit(cloud)",
    "MDS().fit(roll)",
    "MDS(metric_mds=False).fit(roll[:1000])",
    "ClassicalMDS(metric='manhattan').fit(cloud)",
]


def run(code, **environment):
    start = time.perf_counter()
    command = [sys.executable, "-c", code]
    out = subprocess.run(command, env=os.environ | environment, check=True, capture_output=True)
    return time.perf_counter() - start, out.stdout


if __name__ == "__main__":
    print(versions())
    compileall.compile_dir(gpudr.__path__[0], quiet=1)  # as pip has done for the peer
    runs = [[run(SMALL.format(m))[0] for m in ("gpudr", "sklearn.manifold")] for _ in range(9)]
    ours, theirs = map(statistics.median, zip(*runs, strict=True))
    print(f"import, fit the S-curve, exit: {seconds(ours)}, scikit-learn {seconds(theirs)}")
    header("fit", "extra time, empty cache", "extra time, fresh process")
    for fit in FITS:
        with tempfile.TemporaryDirectory() as cache:
            extra = [float(run(FIRST.format(fit), NUMBA_CACHE_DIR=cache)[1]) for _ in range(2)]
        row(f"`{fit}`", *map(seconds, extra))
