"""A list of edges, on the host."""

from typing import NamedTuple

import numpy as np

from gpudr._kernels.csr import CsrArray


class Edges(NamedTuple):
    """Each leads from its tail, the query, to its head."""

    tails: np.ndarray
    heads: np.ndarray
    lengths: np.ndarray

    def where(self, chosen: np.ndarray | slice) -> "Edges":
        return Edges(*(field[chosen] for field in self))


def concat_edges(lists: list[Edges]) -> Edges:
    return Edges(*map(np.concatenate, zip(*lists, strict=True)))


def to_edges(matrix: CsrArray) -> Edges:
    entries = matrix.tocoo()
    return Edges(entries.row, entries.col, entries.data.astype(np.float64))
