"""Dask arrays as input: a reduction and a map over their row chunks."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import TypeVar

from gpudr._runtime.config import setting
from gpudr._runtime.devices.device import Array
from gpudr._runtime.inputs.input import Input
from gpudr._runtime.inputs.read import read

T = TypeVar("T")


def reduce_rows(data: Input, summarise: Callable[[Input], T], merge: Callable[[T, T], T]) -> T:
    """One pass over the chunks, whose summaries are merged in a tree where they lie."""
    import dask

    chunks = data.values.rechunk({1: -1}).to_delayed().ravel()
    parts = [dask.delayed(partial(_on_chunk, summarise, data.name))(chunk) for chunk in chunks]
    join = dask.delayed(partial(_merged, merge))
    while len(parts) > 1:
        parts = [join(*parts[i : i + 4]) for i in range(0, len(parts), 4)]
    return parts[0].compute(scheduler=setting("client"))


def map_rows(data: Input, function: Callable[[Input], Array], width: int) -> Array:
    """A lazy array of `width` columns."""
    X = data.values.rechunk({1: -1})
    apply = partial(_on_chunk, function, data.name)
    return X.map_blocks(
        apply, chunks=(X.chunks[0], (width,)), dtype=data.dtype, meta=X._meta.astype(data.dtype)
    )


def _on_chunk(function: Callable[[Input], T], name: str, chunk: Array) -> T:
    return function(replace(read(chunk), name=f"{name} (one chunk of it)"))


def _merged(merge: Callable[[T, T], T], *parts: T) -> T:
    return reduce(merge, parts)
