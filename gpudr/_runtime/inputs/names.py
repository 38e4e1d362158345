"""The names of rows and columns, and matching two arguments by them.

Names are compared as text, since a file's header is read as text where its index is not.
"""

from collections import Counter
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

Labels: TypeAlias = Sequence[object] | np.ndarray  # also a pandas Index

_LISTED = 5  # names in one message


def as_text(labels: Labels) -> list[str]:
    return list(map(str, labels))


def own_names(labels: Labels | None) -> np.ndarray | None:
    """The labels as an array, unless they only count 0, 1, 2..., as a frame's do by default."""
    if labels is None:
        return None
    array = as_array(labels)
    if array.dtype.kind in "iu":
        are_positions = (array == np.arange(len(array))).all()
    else:  # AnnData counts in text, and polars names its columns so
        are_positions = all(
            str(label) in (str(at), f"column_{at}") for at, label in enumerate(array)
        )
    return None if are_positions else array


def as_array(labels: Labels) -> np.ndarray:
    if hasattr(labels, "__array__"):
        return np.asarray(labels)
    return np.fromiter(labels, object, len(labels))  # tuples stay whole


def positions_in(names: Labels, wanted: Labels, owner: str) -> np.ndarray | None:
    """Where each of the `wanted` names is among the `names` of `owner`; None if they are equal."""
    names, wanted = as_text(names), as_text(wanted)
    if names == wanted:
        return None
    position = {name: at for at, name in enumerate(names)}
    if missing := [name for name in wanted if name not in position]:
        raise ValueError(
            f"{owner} has no entry named {_listed(missing)}. Arguments with names are matched by "
            "them: correct the names, or pass a bare array to go by position."
        )
    counts = Counter(names) | Counter(wanted)
    if repeated := [name for name in dict.fromkeys(wanted) if counts[name] > 1]:
        raise ValueError(
            f"{owner} cannot be matched by name, since {_listed(repeated)} is repeated. Make the "
            "names unique, or pass a bare array to go by position."
        )
    return np.array([position[name] for name in wanted], np.int64)


def match(labels: Labels | None, wanted: Labels | None, owner: str) -> np.ndarray | None:
    """As `positions_in`, but None also where either side has no names of its own."""
    names, wanted = own_names(labels), own_names(wanted)
    return None if names is None or wanted is None else positions_in(names, wanted, owner)


def check_order(labels: Labels | None, expected: Labels | None, what: str) -> None:
    """Refuse labels that show the columns to be in another order, or to be other columns."""
    if labels is None or expected is None or len(labels) != len(expected):
        return
    both_named = own_names(labels) is not None and own_names(expected) is not None
    labels, expected = as_text(labels), as_text(expected)
    if labels != expected and (both_named or sorted(labels) == sorted(expected)):
        at = next(i for i, label in enumerate(labels) if label != expected[i])
        raise ValueError(
            f"{what}: position {at} has the label {labels[at]} where {expected[at]} is expected. "
            "Put the labels in the same order."
        )


def quoted(label: object) -> str:
    return repr(label.item() if isinstance(label, np.integer | np.floating | np.str_) else label)


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _LISTED:,} more" if len(names) > _LISTED else ""
    return ", ".join(map(repr, names[:_LISTED])) + more
