"""Timing, memory and data for the benchmarks."""

import argparse
import gzip
import platform
import statistics
import time
import tracemalloc
import warnings
from pathlib import Path

import numba
import numpy as np
import sklearn
from sklearn.datasets import make_s_curve, make_swiss_roll
from threadpoolctl import threadpool_info

warnings.simplefilter("ignore")


def arguments(description, *extra):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--fashion", type=Path, help="the folder of Fashion-MNIST's .gz files")
    parser.add_argument("--only", default="", help="run the rows whose name holds this text")
    for name, options in extra:
        parser.add_argument(name, **options)
    return parser.parse_args()


def versions():
    blas = next(info for info in threadpool_info() if info["user_api"] == "blas")
    return (
        f"Python {platform.python_version()}, NumPy {np.__version__}, Numba {numba.__version__}, "
        f"scikit-learn {sklearn.__version__}, {blas['num_threads']} threads, "
        f"BLAS kernel {blas.get('architecture')}"
    )


def timed(call, budget=2.0, warm=True):
    """The median time and the last result. A call longer than the budget is timed once."""
    if warm:
        call()
    time.sleep(0.12)  # until the BLAS threads of whatever ran before have stopped spinning
    times = []
    while not times or (sum(times) < budget and len(times) < 50):
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    return statistics.median(times), result


def peak(call):
    """The most memory that arrays made by the call take at one time, in bytes."""
    tracemalloc.start()
    call()
    size = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return size


def difference(ours, theirs):
    return float(np.abs(ours - theirs).max() / np.abs(theirs).max())


def seconds(value):
    return f"{value * 1e3:.3g} ms" if value < 0.9995 else f"{value:.3g} s"


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*cells):
    row(*cells)
    row(*["---"] * len(cells))


def roll(n, noise=0.2):
    """Its sides are ten times as long as those of the S-curve, and so is its noise."""
    return make_swiss_roll(n, noise=noise, random_state=0)[0]


def s_curve(n, noise=0.02):
    return make_s_curve(n, noise=noise, random_state=0)[0]


def fashion(folder, n):
    files = (folder / f"{part}-images-idx3-ubyte.gz" for part in ("train", "t10k"))
    pixels = [np.frombuffer(gzip.decompress(f.read_bytes()), np.uint8, offset=16) for f in files]
    return np.concatenate(pixels).reshape(-1, 784)[:n].astype(np.float64)
