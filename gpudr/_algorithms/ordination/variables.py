"""Variables on a map, as in vegan's envfit and wascores (Oksanen and others)."""

from collections.abc import Sequence

import numpy as np

from gpudr._algorithms.units import max_abs
from gpudr._kernels.array_ops import decompose
from gpudr._runtime.blocks import slices
from gpudr._runtime.devices.device import Array, Device, to_host
from gpudr._runtime.inputs.metadata import Factor
from gpudr._runtime.job import progress
from gpudr._runtime.memory import block_length

_TIED_R2 = 1e-10  # a permutation that falls short by less fits as well as the data
_EMPTY_AXIS = 1e-13  # an axis shorter than this share of the longest is the solver's rounding


class Regression:
    """Least squares of each numeric variable on a map's axes, and of the map on each factor."""

    def __init__(
        self, Y: Array, eps: float, numeric: Array, factors: Sequence[Factor], device: Device
    ) -> None:
        """`eps` is the relative rounding of the map, within which it counts as flat."""
        xp = device.xp
        self.device = device
        Y = Y / (max_abs(Y, device) or 1.0)
        U, lengths, axes = decompose("svd", Y - xp.mean(Y, axis=0), device, full_matrices=False)
        rounding = eps * xp.linalg.vector_norm(xp.abs(Y) @ xp.abs(axes.T), axis=0)
        is_real = lengths > rounding + _EMPTY_AXIS * lengths[0]
        self.Y = U * lengths  # on its principal axes, where each is regressed on by itself
        self.axes = axes
        self.inverse = 1 / xp.where(is_real, lengths, np.inf) ** 2
        self.total = float(xp.sum(lengths**2)) or 1.0
        self.Z = _unit_columns(numeric, device)
        self.groups = [Groups(factor, device) for factor in factors]

    def directions(self) -> Array:
        """Unit vectors along which each numeric variable rises fastest; zero if it is constant."""
        xp = self.device.xp
        slopes = (self.Z.T @ self.Y * self.inverse) @ self.axes
        lengths = xp.linalg.vector_norm(slopes, axis=1, keepdims=True)
        return slopes / xp.where(lengths > 0, lengths, 1.0)

    def r2(self, orders: np.ndarray) -> Array:
        """Of every variable, with the map's rows in each of these orders."""
        xp = self.device.xp
        maps = xp.reshape(self.device.take(self.Y, orders.ravel()), (*orders.shape, -1))
        products = self.Z.T @ maps
        parts = [products**2 @ self.inverse]
        for groups in self.groups:
            between = xp.sum(groups.sums(maps) ** 2 / groups.sizes, axis=(1, 2))
            parts.append(between[:, None] / self.total)
        return xp.clip(xp.concat(parts, axis=1), 0.0, 1.0)

    def p_values(self, observed: Array, permutations: int, rng: np.random.Generator) -> Array:
        """The share of orders, the given one among them, that fit at least as well."""
        xp = self.device.xp
        n, k = self.Y.shape
        as_good = self.device.full(observed.shape, 1.0)
        length = block_length(self.device, 8 * k * (n + observed.shape[0]))
        with progress("permutations") as report:
            for block in slices(permutations, length):
                rows = np.tile(np.arange(n), (block.stop - block.start, 1))
                r2 = self.r2(rng.permuted(rows, axis=1, out=rows))
                as_good += xp.sum(xp.astype(r2 >= observed - _TIED_R2, xp.float64), axis=0)
                report(block.stop / permutations)
        return as_good / (permutations + 1)


class Groups:
    """Sums over the classes of a factor, in memory linear in the points however many they are."""

    def __init__(self, factor: Factor, device: Device) -> None:
        sizes = np.bincount(factor.codes)
        self.device = device
        self.order = device.asarray(np.argsort(factor.codes, kind="stable"))
        self.bounds = device.asarray(np.cumsum([0, *sizes]))
        self.sizes = device.asarray(sizes[:, None], np.float64)

    def sums(self, maps: Array) -> Array:
        """From (maps, points, axes) to (maps, classes, axes)."""
        take = self.device.take
        in_order = take(maps, self.order, axis=1)
        running = self.device.xp.cumulative_sum(in_order, axis=1, include_initial=True)
        at_bounds = take(running, self.bounds, axis=1)
        return at_bounds[:, 1:, :] - at_bounds[:, :-1, :]


def centroids(Y: Array, factor: Factor) -> np.ndarray:
    """Each class is summed by itself, so that a far point costs the others no digits."""
    shares = to_host(Y) / np.bincount(factor.codes)[factor.codes, None]
    return np.stack([np.bincount(factor.codes, axis) for axis in shares.T], axis=1)


def _unit_columns(values: Array, device: Device) -> Array:
    """Centred and of length 1. A constant column is zero."""
    xp = device.xp
    Z = values / 2  # whose differences cannot overflow
    Z -= values[0, :] / 2  # exactly zero where all are equal
    extents = xp.max(xp.abs(Z), axis=0)
    Z /= xp.where(extents > 0, extents, 1.0)
    Z -= xp.mean(Z, axis=0)
    Z /= xp.where(extents > 0, xp.linalg.vector_norm(Z, axis=0), 1.0)
    return Z
