"""Where searches start. A CSR matrix says the same, but takes long to make for every batch."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Sources:
    """Search i sets out from ``vertices[first[i] : first[i + 1]]``, at those `offsets`."""

    first: np.ndarray
    vertices: np.ndarray
    offsets: np.ndarray

    @classmethod
    def at(cls, vertices: np.ndarray, dtype: Any) -> "Sources":
        return cls(np.arange(len(vertices) + 1), vertices, np.zeros(len(vertices), dtype))

    @classmethod
    def of(cls, matrix: Any) -> "Sources":
        return cls(matrix.indptr, matrix.indices, matrix.data)

    def __len__(self) -> int:
        return len(self.first) - 1

    def __getitem__(self, run: slice) -> "Sources":
        first = self.first[run.start : run.stop + 1]
        entries = slice(first[0], first[-1])
        return Sources(first - first[0], self.vertices[entries], self.offsets[entries])

    @property
    def lanes(self) -> np.ndarray:
        """The search that each entry belongs to."""
        return np.arange(len(self)).repeat(self.first[1:] - self.first[:-1])
