"""Checks of scalar arguments, with messages that give the value and what is allowed."""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

_PLAIN = (str, bool, np.bool_, type(None))
Seed = int | np.random.Generator
RandomState = Seed | np.random.RandomState | None


def check_choice(name: str, value: object, choices: Sequence[object]) -> None:
    if not (isinstance(value, _PLAIN) and value in choices):
        allowed = ", ".join(map(repr, choices))
        raise ValueError(f"{name} must be one of {allowed}; got {value!r}.")


def check_flag(name: str, value: object) -> None:
    check_choice(name, value, (True, False))


def check_integer(name: str, value: object, low: int = 1, *, optional: bool = False) -> None:
    _check_number(name, value, (int, Integral), "an integer", low, optional)


def check_real(name: str, value: object, low: float = 0, *, optional: bool = False) -> None:
    _check_number(name, value, (float, int, Real), "a number", low, optional)


def _check_number(name: str, value: Any, kind: Any, noun: str, low: float, optional: bool) -> None:
    if value is None and optional:
        return
    if isinstance(value, bool) or not isinstance(value, kind) or not value >= low:
        alternative = " or None" if optional else ""
        raise ValueError(f"{name} must be {noun} of at least {low}{alternative}; got {value!r}.")


def seed_of(random_state: RandomState) -> Seed:
    """The source of a method's internal choices. None is a fixed seed, so that fits repeat."""
    if isinstance(random_state, np.random.RandomState):
        return random_state.randint(1 << 31)
    if not isinstance(random_state, np.random.Generator):
        check_integer("random_state", random_state, 0, optional=True)
    return random_state or 0


def generator(random_state: RandomState) -> np.random.Generator:
    return np.random.default_rng(seed_of(random_state))
