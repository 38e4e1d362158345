"""Whether the user has turned Numba's compiler off."""

import os
import sys


def numba_compiles() -> bool:
    """Asked without loading Numba, which a job on a GPU may never need."""
    config = sys.modules.get("numba.core.config")
    disabled_in_code = getattr(config, "DISABLE_JIT", False)
    return not disabled_in_code and os.environ.get("NUMBA_DISABLE_JIT", "0") in ("", "0")
