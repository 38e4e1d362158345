"""What a public call does when memory runs out or the GPU fails."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import wraps
from typing import ParamSpec, TypeVar

import numpy as np

from gpudr._runtime.devices import gpu
from gpudr._runtime.memory import MemoryLimitError
from gpudr._runtime.warn import warn

P = ParamSpec("P")
T = TypeVar("T")


@dataclass
class _Attempt:
    gpu_allowed: bool
    gpu_taken: bool = False


_attempt: ContextVar[_Attempt | None] = ContextVar("gpudr_attempt", default=None)


def public_call(function: Callable[P, T]) -> Callable[P, T]:
    """If "auto" sent host input to a GPU that then fails, the call runs again on the host."""

    def attempt(state: _Attempt, /, *args: P.args, **kwargs: P.kwargs) -> T:
        token = _attempt.set(state)
        try:
            return function(*args, **kwargs)
        except MemoryLimitError:
            raise
        except MemoryError as error:
            raise MemoryLimitError(
                f"This job ran out of memory ({error}). Use fewer points or float32, or lower "
                "memory_limit with gpudr.set_config so that less is stored."
            ) from error
        except RuntimeError as error:
            if gpu.is_after_fork(error):
                raise RuntimeError(f"{gpu.FORKED}, or pass host arrays.") from error
            raise
        finally:
            _attempt.reset(token)

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        outer = _attempt.get()
        first = _Attempt(gpu_allowed=outer is None or outer.gpu_allowed)
        try:
            return attempt(first, *args, **kwargs)
        except Exception as error:
            too_large = isinstance(error, MemoryError)
            broken = gpu.is_cuda_error(error) or isinstance(error, np.linalg.LinAlgError)
            if not (first.gpu_taken and (too_large or broken)):
                raise
            if not too_large:
                warn(f"The GPU failed ({error}), so this call runs on the CPU.")
        return attempt(_Attempt(gpu_allowed=False), *args, **kwargs)

    return call


def take_optional_gpu() -> bool:
    """Whether "auto" may send host input to the GPU: not in a call that it has failed."""
    if (state := _attempt.get()) is None:
        return True
    state.gpu_taken = state.gpu_allowed
    return state.gpu_allowed
