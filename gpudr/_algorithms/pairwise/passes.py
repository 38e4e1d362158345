"""Repeated passes over a source of distances, here or on a Dask cluster."""

from typing import TYPE_CHECKING, Self

import numpy as np

from gpudr._algorithms.pairwise.source import DistanceSource
from gpudr._runtime.config import setting
from gpudr._runtime.devices.device import Array
from gpudr._runtime.panels import PanelCache, PanelSource, Step, reduce_panels
from gpudr._runtime.warn import warn

if TYPE_CHECKING:
    from gpudr._runtime.dask.spread import Spread


class Passes:
    """Owns what outlives one pass: the stored panels, or the source's copies on the workers.

    With `reuse`, panels are stored if they fit. With `spread`, the configured cluster is used.
    """

    def __init__(self, source: DistanceSource, *, reuse: bool = True, spread: bool = False) -> None:
        self.source = source
        self.reuse = reuse
        self._visited, self._order = source.reordered()
        self._cache: PanelCache | None = None
        self._workers = on_workers(self._visited) if spread else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.release()

    def release(self) -> None:
        """Give up what is stored. A later pass computes it again."""
        self._cache = None
        if self._workers:
            self._workers.release()

    def in_float64(self) -> "Passes":
        """Passes over the same distances in float64, for which these make room."""
        self.release()
        spread = self._workers is not None
        return Passes(self.source.in_float64(), reuse=self.reuse, spread=spread)

    def reduce(
        self,
        step: Step,
        vectors: Array,
        shape: tuple[int, ...],
        *,
        stage: str,
        axis: int = 0,
        rough: bool = False,
    ) -> Array:
        """A float64 array of `shape`, to which `step` has added every panel.

        In `vectors` and in the result, the points run along `axis`. With `rough`, float32's
        precision is enough for the panels.
        """
        if self._order is None:
            return self._reduce(step, vectors, shape, stage, rough)
        take = self.source.device.take
        out = self._reduce(step, take(vectors, self._order, axis), shape, stage, rough)
        return take(out, np.argsort(self._order), axis)

    def _reduce(
        self, step: Step, vectors: Array, shape: tuple[int, ...], stage: str, rough: bool
    ) -> Array:
        source = self._visited
        if self._workers:
            out = self._workers.reduce(step, vectors, shape, stage, self.reuse, rough)
            return source.device.asarray(out)
        if self.reuse and self._cache is None:
            self._cache = PanelCache.if_it_fits(source)
            if self._cache:
                source.prefill(self._cache)
        source = source.rough() if rough and not self._cache else source
        return reduce_panels(source, self._cache, source.panels(), step, vectors, shape, stage)


def on_workers(source: PanelSource) -> "Spread | None":
    client = setting("client")
    if client is None:
        return None
    recipe = source.recipe()
    if recipe is None:
        warn_not_spread("A precomputed, weighted or Floyd-Warshall table")
        return None
    from gpudr._runtime.dask.spread import Spread

    return Spread(client, source.n, source.dtype, recipe)


def warn_not_spread(work: str) -> None:
    if setting("client") is not None:
        warn(f"{work} cannot be spread over the Dask cluster, so it runs in this process.")
