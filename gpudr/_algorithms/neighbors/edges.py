"""A list of edges, on the host."""

from typing import Any, NamedTuple

import numpy as np


class Edges(NamedTuple):
    tails: np.ndarray
    heads: np.ndarray
    lengths: np.ndarray

    def where(self, chosen: np.ndarray) -> "Edges":
        return Edges(*(part[chosen] for part in self))


def concat_edges(parts: list[Edges]) -> Edges:
    return Edges(*map(np.concatenate, zip(*parts, strict=True)))


def to_edges(matrix: Any) -> Edges:
    entries = matrix.tocoo()
    return Edges(entries.row, entries.col, entries.data.astype(np.float64))
