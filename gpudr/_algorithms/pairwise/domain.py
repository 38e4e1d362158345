"""The values for which each metric is defined."""

import numpy as np

from gpudr._algorithms.pairwise.metrics import Metric, densified
from gpudr._kernels.subnormal import cast
from gpudr._runtime.blocks import slices
from gpudr._runtime.devices.device import HOST, to_host
from gpudr._runtime.inputs.input import Input
from gpudr._runtime.memory import block_length


def check_points(data: Input, metric: Metric) -> None:
    """Name the first value, or row, for which the metric is undefined."""
    data.check_finite()
    if metric.name == "correlation":
        _check_rows_vary(data)
    elif metric.compositional:
        _check_abundances(data, metric)


def _check_rows_vary(data: Input) -> None:
    least, greatest = _row_extremes(data)
    constant = np.flatnonzero(least == greatest)
    if len(constant):
        raise ValueError(
            f"Row {data.row_label(constant[0])} is constant in {data.name}, so its correlation "
            "with other rows is undefined. Drop it, or choose another metric."
        )


def _check_abundances(data: Input, metric: Metric) -> None:
    least, greatest = _row_extremes(data)

    def least_entry(wrong_rows: np.ndarray) -> str:
        row = int(wrong_rows.argmax())
        values = densified(data.values[row : row + 1, :], HOST, np.float64)
        return f"{data.name} has {values.min():g} at {data.where(row, int(values.argmin()))}"

    if (least < 0).any():
        raise ValueError(
            f"The {metric.name} metric is for abundances, which cannot be negative, but "
            f"{least_entry(least < 0)}."
        )
    if metric.name == "hellinger" and not greatest.all():
        raise ValueError(
            f"The hellinger metric divides by each row's total, but in {data.name}, "
            f"{data.row(int(greatest.argmin()))} is empty. Drop the rows that hold only zeros."
        )
    if metric.name == "aitchison" and not metric.params.get("pseudocount") and not least.all():
        raise ValueError(
            f"The aitchison metric takes logarithms, but {least_entry(least == 0)}. Replace the "
            "zeros, or give the metric the parameter pseudocount, which is added to every value."
        )


def _row_extremes(data: Input) -> np.ndarray:
    """Each row's least entry, and its greatest."""
    X = data.values
    if data.sparse:
        return np.array([X.min(axis=1).toarray().ravel(), X.max(axis=1).toarray().ravel()])
    device = data.device
    xp = device.xp
    pieces = []
    with device.current():
        for rows in slices(X.shape[0], block_length(device, 8 * X.shape[1])):
            values = cast(X[rows, :], np.float64, device)
            pieces.append(to_host(xp.stack([xp.min(values, axis=1), xp.max(values, axis=1)])))
    return np.hstack(pieces)
