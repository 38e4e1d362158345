"""A pass over a source's panels, on this machine's threads or on a Dask cluster's workers."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from .backend import Array
from .blocks import fold
from .config import config_context, setting
from .warn import warn


def fold_panels(
    source: Any,
    step: Callable[..., None],
    shape: tuple[int, ...],
    args: tuple[Any, ...],
    stage: str,
    reuse: bool,
) -> Array:
    if (client := setting("client")) is not None and source.on_workers is None:
        from .workers import Spread

        recipe = source.recipe()
        source.on_workers = recipe is not None and Spread(client, source.n, recipe)
        if recipe is None:
            stays_local("A precomputed, weighted or Floyd-Warshall table")
    if source.on_workers:
        return source.place.put(source.on_workers.fold(step, shape, args, stage, reuse))
    if reuse:
        source.keep_all()
    return fold_here(source, source.panels(), step, shape, args, stage)


def release_workers(source: Any) -> None:
    if source.on_workers:
        source.on_workers.release()
    source.on_workers = None


def stays_local(what: str) -> AbstractContextManager[None]:
    """Say that work cannot use the cluster. Inside the returned context, none tries to."""
    if setting("client") is not None:
        warn(f"{what} cannot be spread over the Dask cluster, so it runs in this process.")
    return config_context(client=None)


def fold_here(
    source: Any,
    panels: list[slice],
    step: Callable[..., None],
    shape: tuple[int, ...],
    args: tuple[Any, ...],
    stage: str,
) -> Array:
    # CuPy's pool can reuse a block for a smaller panel, but not for a larger one.
    falling = source.place.is_gpu
    totals = fold(
        lambda out, rows: step(source.panel(rows), rows, out, *args),
        panels[::-1] if falling else panels,
        lambda: source.place.zeros(shape),
        source.place,
        stage,
        growth=0.5 if falling else 2,
    )
    for other in totals[1:]:
        totals[0] += other
    return totals[0]
