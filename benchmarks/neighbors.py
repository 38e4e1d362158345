"""`kneighbors_graph` with 10 neighbours, beside scikit-learn's."""

from functools import partial

import numpy as np
from common import arguments, difference, fashion, header, roll, row, seconds, timed, versions
from sklearn import neighbors

import gpudr


def main():
    options = arguments(__doc__, ("--alone", {"action": "store_true", "help": "skip the peer"}))
    jobs = {
        "roll of 1,000,000": partial(roll, 1_000_000),
        "cube of 1,000,000": lambda: np.random.default_rng(0).random((1_000_000, 3)),
    }
    if options.fashion:
        jobs |= {f"{n:,} images": partial(fashion, options.fashion, n) for n in (10_000, 70_000)}
    print(versions())
    header("data", "gpudr", "scikit-learn", "speed-up", "difference")
    for name, load in jobs.items():
        if options.only not in name:
            continue
        X = load()
        ours, graph = timed(partial(gpudr.kneighbors_graph, X, 10))
        if options.alone:
            row(name, seconds(ours), "", "", "")
            continue
        peer = partial(neighbors.kneighbors_graph, X, 10, mode="distance", n_jobs=-1)
        theirs, expected = timed(peer, warm=False)
        error = difference(graph.data, expected.data)
        row(name, seconds(ours), seconds(theirs), f"{theirs / ours:.1f}x", f"{error:.0e}")


if __name__ == "__main__":
    main()
