"""The forms in which a fit remembers its rows, so that more can be added."""

from dataclasses import dataclass

import numpy as np

Scale = np.ndarray | float  # a divisor for each column, or one for all


@dataclass(frozen=True)
class Summary:
    """``rows.T @ rows`` equals ``A.T @ A``, where A is a column of ones beside ``X - shift``.

    A factor keeps the digits of weak axes that the scatter matrix itself would lose. It is not
    centered, since one huge row would then be in every row.
    """

    n: int
    shift: np.ndarray
    rows: np.ndarray
    sizes: np.ndarray  # of each column's ordinary values


@dataclass(frozen=True)
class FactorSummary:
    """The mean is ``shift + rest``, and ``factor.T @ factor`` is the scatter matrix about it."""

    n: int
    shift: np.ndarray
    rest: np.ndarray
    factor: np.ndarray


@dataclass(frozen=True)
class ScatterSummary:
    """The mean is ``shift + rest``, and `scatter` is the scatter matrix about it, in `unit`."""

    n: int
    shift: np.ndarray
    rest: np.ndarray
    scatter: np.ndarray
    unit: Scale


Resumable = Summary | FactorSummary | ScatterSummary
