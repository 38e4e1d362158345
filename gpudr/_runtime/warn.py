"""Warnings that point at the caller's line, however deep they start."""

import inspect
import warnings

_INSIDE = ("gpudr.", "sklearn.utils._set_output")


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith(_INSIDE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
