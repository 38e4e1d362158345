"""One look at a strip of a square table and at its mirror image."""

import numpy as np

from gpudr._kernels.jit.forms import cpu_kernel, prefetch, readonly, select_form
from gpudr._runtime.devices.device import Array, Device

_TILE = 1024  # columns at a time, whose mirror image stays in the second-level cache


def quick_strip(table: Array, rows: slice, device: Device) -> tuple[float, float] | None:
    """The largest entry left of the diagonal and the largest asymmetry, or None for a closer
    look: if an entry is negative or not finite, or if the table has no fused form.
    """
    if select_form(device, table.shape[0] ** 2) != "cpu" or table.dtype not in (
        np.float32,
        np.float64,
    ):
        return None
    if not table.flags.c_contiguous:  # a column of tiles instead, which covers the same pairs
        return quick_strip(table.T, rows, device) if table.flags.f_contiguous else None
    # As unsigned integers, finite floats of zero or more keep their order and lie below the rest,
    # and integer maxima vectorise where those of floats, with NaN to mind, do not.
    unsigned, out = f"u{table.itemsize}", np.zeros(2, table.dtype)
    mirror = np.empty((rows.stop - rows.start, _TILE + 8), table.dtype)
    _strip_cpu(
        readonly(table),
        rows.start,
        mirror,
        readonly(table).view(unsigned),
        mirror.view(unsigned),
        out.view(unsigned),
    )
    return None if np.signbit(out).any() or not np.isfinite(out).all() else tuple(out.tolist())


@cpu_kernel()
def _strip_cpu(
    table: Array, start: int, mirror: Array, bits: Array, gaps: Array, out: Array
) -> None:
    top, gap, height = out[0], out[1], mirror.shape[0]
    for left in range(0, start + height, _TILE):
        lo, width = np.uint64(left), np.uint64(min(_TILE, start + height - left))
        for first in range(0, width, 8):
            for i in range(height):
                prefetch(table, (left + np.int64(first) + 8 + i % 8) * table.shape[1] + start + i)
                for j in range(np.uint64(first), min(width, np.uint64(first + 8))):
                    mirror[i, j] = table[lo + j, np.uint64(start + i)]
        for i in range(height):
            count = np.uint64(max(0, min(_TILE, start + i - left)))
            for j in range(count):
                # The gap takes the mirror entry's sign, so that a negative one shows.
                mirror[i, j] = np.copysign(mirror[i, j] - table[start + i, lo + j], mirror[i, j])
            for j in range(count):
                top, gap = max(top, bits[start + i, lo + j]), max(gap, gaps[i, j])
    out[0], out[1] = top, gap
