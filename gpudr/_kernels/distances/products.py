"""Squared Euclidean distances by one matrix product: |x - y|² = [-2x, 1, x·x] · [y, y·y, 1]."""

from gpudr._runtime.devices.device import Array, device_of

NORMS = -2  # the column of an augmented point that holds its squared norm


def augmented(points: Array, squared_norms: Array | None = None) -> Array:
    """The rows [y, y·y, 1]."""
    xp = device_of(points).xp
    norms = (xp.vecdot(points, points) if squared_norms is None else squared_norms)[:, None]
    return xp.concat([points, norms, xp.ones_like(norms)], axis=1)


def left_factor(X: Array) -> Array:
    """The rows [-2x, 1, x·x] of augmented points."""
    left = -2 * X
    left[:, NORMS] = 1
    left[:, -1] = X[:, NORMS]
    return left


def squared_distances(X: Array, Y: Array) -> Array:
    """Between augmented points. The rounding is relative to the norms, so close pairs cancel."""
    return left_factor(X) @ Y.T
