"""A summary of rows from which their principal axes follow, and which merges with others."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._runtime.backend import HOST, Array, Place, to_host
from .._runtime.inputs import Input
from .._runtime.job import job, threaded_blas
from .axes import Axes
from .distances import largest, unit_for
from .principal import principal_axes, work


@dataclass
class Summary:
    """The mean is ``shift + rest``, and ``factor.T @ factor`` is the scatter matrix about it.

    A factor keeps the digits of weak axes that the scatter matrix itself would lose.
    """

    n: int
    shift: np.ndarray
    rest: np.ndarray
    factor: np.ndarray

    def axes(self, place: Place) -> Axes:
        unit = unit_for(largest(self.factor, HOST))
        factor, count = self.factor / unit, min(self.n, len(self.rest))
        if len(factor) < count:
            factor = np.pad(factor, ((0, count - len(factor)), (0, 0)))
        with threaded_blas():
            V, singular, _ = place.xp.linalg.svd(place.put(factor).T, full_matrices=False)
        squares, columns = to_host(singular)[:count] ** 2, (factor * factor).sum(axis=0)
        return Axes(self.n, self.shift, unit, self.rest / unit, columns, squares, V[:, :count])


def summarise(data: Input, backend: str | None) -> Summary | None:
    n, d = data.shape
    if n == 0:
        return None
    with job(backend, data.home, work(data), host_bound=data.sparse) as place:
        if n > 3 * d:  # fewer rows are as quick to use as their own factor
            return from_state(state_of(principal_axes(data, d, place, 0)))
        data.check_finite()
        X = HOST.put(data.values.toarray() if data.sparse else data.values, np.float64)
        rest = (X - X[0]).mean(axis=0)
        return Summary(n, X[0].astype(data.dtype), rest, X - X[0] - rest)


def merge(a: Summary | None, b: Summary | None) -> Summary | None:
    if a is None or b is None:
        return a or b
    n = a.n + b.n
    apart = (b.shift.astype(np.float64) - a.shift) + (b.rest - a.rest)
    factor = np.vstack([a.factor, b.factor, np.sqrt(a.n * b.n / n) * apart])
    if len(factor) > len(apart):
        factor = np.asarray(np.linalg.qr(factor, mode="r"))
    return Summary(n, a.shift, a.rest + apart * (b.n / n), factor)


def state_of(axes: Axes) -> dict[str, Any] | None:
    """What a model keeps so that more rows can follow; None if the fit never had it."""
    state: dict[str, Array] = {"n": axes.n, "shift": axes.shift, "rest": axes.rest * axes.unit}
    if axes.complete:
        return state | {"factor": (to_host(axes.vectors) * np.sqrt(axes.squares) * axes.unit).T}
    if axes.scatter is None:
        return None
    return state | {"scatter": to_host(axes.scatter), "unit": axes.unit}


def from_state(state: Any) -> Summary:
    if "factor" in state:
        return Summary(**state)
    values, vectors = np.linalg.eigh(state["scatter"])
    factor = (vectors * np.sqrt(np.maximum(values, 0)) * state["unit"]).T
    return Summary(state["n"], state["shift"], state["rest"], factor)
