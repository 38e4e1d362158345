"""Compiled CPU kernels, kept on disk. Whatever goes wrong there only costs a compilation."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from types import FunctionType

from numba.core import config
from numba.core.base import BaseContext
from numba.core.caching import FunctionCache
from numba.core.compiler import CompileResult
from numba.core.dispatcher import Dispatcher
from numba.core.runtime import rtsys


def cached(function: FunctionType, jit: Callable[[FunctionType], Dispatcher]) -> Dispatcher:
    """``jit(function)``, with a cache."""
    # Numba's cache sees neither other files nor bounds checking, but its entries go by this name.
    config.reload_config()
    checked = "_checked" if config.BOUNDSCHECK else ""  # type: ignore[attr-defined]
    function.__qualname__ += f"_{_sources_digest():08x}{checked}"
    kernel = jit(function)
    with suppress(RuntimeError):  # no cache folder is writable
        kernel._cache = _ExpendableCache(function)  # type: ignore[attr-defined]
    return kernel


@cache
def _sources_digest() -> int:
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return zlib.crc32(b"".join(map(Path.read_bytes, sources)))


class _ExpendableCache(FunctionCache):
    def __init__(self, function: FunctionType) -> None:
        super().__init__(function)
        self.files = f"*.{function.__qualname__}-*.nb[ic]"

    def load_overload(self, signature: object, context: BaseContext) -> CompileResult | None:
        # Numba's own first registers all that it can compile, which takes a third of a second.
        # Compiled code needs only the allocator, and a compilation registers the rest itself.
        rtsys.initialize(context)
        with self._discarded_on_failure():
            return self._load_overload(signature, context)
        return None

    def save_overload(self, signature: object, result: CompileResult) -> None:
        with self._discarded_on_failure():
            super().save_overload(signature, result)

    @contextmanager
    def _discarded_on_failure(self) -> Iterator[None]:
        """The index is saved before the code, so it may be left pointing at older code."""
        try:
            yield
        except Exception:  # unpickling a damaged file can raise anything
            with suppress(OSError):
                for file in Path(self.cache_path).glob(self.files):
                    file.unlink(missing_ok=True)
