"""Settings for the process, and overrides for one thread or task."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Real
from typing import Any, Literal, get_args

from gpudr._runtime.parameters import check_choice

Backend = Literal["auto", "numpy", "cupy"]
BACKENDS = get_args(Backend)

_process: dict[str, Any] = {"backend": None, "memory_limit": None, "progress": None, "client": None}
_context: ContextVar[dict[str, Any] | None] = ContextVar("gpudr_config", default=None)


def get_config() -> dict[str, Any]:
    """Return the settings in force, as a dictionary. See `set_config`.

    Examples
    --------
    >>> import gpudr
    >>> sorted(gpudr.get_config())
    ['backend', 'client', 'memory_limit', 'progress']
    """
    return _process | (_context.get() or {}) | {"backend": default_backend()}


def setting(name: str) -> Any:
    return (_context.get() or _process).get(name, _process[name])


def default_backend() -> str:
    backend = setting("backend") or os.environ.get("GPUDR_BACKEND") or "auto"
    check_choice("GPUDR_BACKEND", backend, BACKENDS)
    return backend


def set_config(**settings: Any) -> None:
    """Change settings for the whole process or, inside `config_context`, until its end.

    Parameters
    ----------
    backend : {"auto", "numpy", "cupy"} or None
        Used wherever ``backend=None``. None reads ``GPUDR_BACKEND``, and then means "auto".
    memory_limit : int, str or None
        Bytes that a job may use besides its input, as a number or as text such as "2GB" or
        "512MiB". None means half of what is free on the device that computes.
    progress : bool or None
        Whether work that lasts more than two seconds shows a bar. None shows it in a terminal
        or a notebook, and not in a pipe.
    client : distributed.Client or None
        A Dask client whose workers share each pass over the distances.
    """
    context = _context.get()
    if context is None:
        _process.update(_checked(settings))
    else:
        _context.set(context | _checked(settings))


@contextmanager
def config_context(**settings: Any) -> Iterator[None]:
    """Apply the settings of `set_config` inside a ``with`` block, in this thread alone.

    Examples
    --------
    >>> import gpudr
    >>> with gpudr.config_context(backend="numpy", memory_limit="2GB"):
    ...     gpudr.get_config()["memory_limit"]
    2000000000
    """
    token = _context.set((_context.get() or {}) | _checked(settings))
    try:
        yield
    finally:
        _context.reset(token)


def _checked(settings: dict[str, Any]) -> dict[str, Any]:
    if unknown := sorted(settings.keys() - _process.keys()):
        raise TypeError(f"Unknown setting {unknown[0]!r}. The settings are {list(_process)}.")
    check_choice("backend", settings.get("backend"), (None, *BACKENDS))
    check_choice("progress", settings.get("progress"), (None, True, False))
    if (client := settings.get("client")) is not None and not hasattr(client, "nthreads"):
        raise TypeError(f"client must be a distributed.Client or None, got {client!r}.")
    if settings.get("memory_limit") is not None:
        return settings | {"memory_limit": _bytes(settings["memory_limit"])}
    return settings


def _bytes(limit: object) -> int:
    size = 0.0
    if isinstance(limit, Real) and not isinstance(limit, bool):
        size = float(limit)
    elif text := re.fullmatch(r"(\d*\.?\d+(?:e\d+)?) *(?:([kmgt])(i)?)?b?", str(limit).lower()):
        number, prefix, binary = text.groups()
        size = float(number) * (1024 if binary else 1000) ** " kmgt".index(prefix or " ")
    if not 1 <= size < float("inf"):
        raise ValueError(
            f"memory_limit must be a positive number of bytes or text such as '2GB', got {limit!r}."
        )
    return int(size)
