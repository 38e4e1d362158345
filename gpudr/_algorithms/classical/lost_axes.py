"""Why classical scaling gave fewer axes than were asked for, unless the data has no more."""

import numpy as np

from gpudr._algorithms.classical.scaling import Scaling, relative_eigenvalues
from gpudr._algorithms.pairwise.outliers import evenly, sampled_rows, typical_in
from gpudr._algorithms.pairwise.source import DistanceSource
from gpudr._runtime.devices.device import to_host
from gpudr._runtime.inputs.input import Input, row_label
from gpudr._runtime.warn import warn

_FLOAT64_RESOLVES = 1e-11  # of the largest eigenvalue, with a few digits to spare
_DWARFS = 1e4  # times the usual size, from which a distance or a column can hide an axis
_SAMPLED_POINTS = 64
_RANK_TOLERANCE = 1e-3


def explain_lost_axes(scaling: Scaling, source: DistanceSource, points: Input | None) -> Scaling:
    """Warn of axes that are lost, and make them zero where they would be noise."""
    weak = relative_eigenvalues(scaling) < _FLOAT64_RESOLVES
    k = len(weak)
    kept = int(np.sum(~weak))
    if kept == k:
        return scaling
    cause = _far_row(scaling, source) or (points and _dominant_column(points, kept))
    if cause:
        warn(
            f"{cause}. Squared distances cannot hold both scales, so only {kept} of the {k} axes "
            "were found, and the others are zero. Correct, rescale or remove it."
        )
        return scaling.leading(kept, k)
    if scaling.n_nonpositive:
        warn(
            f"The distances are not Euclidean, and only {k - scaling.n_nonpositive} of the {k} "
            "largest eigenvalues are positive. The other axes are zero."
        )
    return scaling


def _far_row(scaling: Scaling, source: DistanceSource) -> str | None:
    """Whatever dwarfs the rest lies at the end of the first axis."""
    xp = source.device.xp
    row = int(xp.argmax(xp.abs(scaling.embedding[:, 0])))
    rows = source.matrix(np.r_[row, sampled_rows(source.n)])
    distances = to_host(rows[0, :])
    typical = typical_in(rows[1:, :])
    if not float(distances.max()) > _DWARFS * typical > 0:
        return None
    far = np.flatnonzero(distances > distances.max() / 2)
    others = f"row {row_label(far[0], source.n)}" if len(far) == 1 else "the others"
    return (
        f"In X, row {row_label(row, source.n)} lies {distances.max():.3g} from {others}, where "
        f"the usual distance is {typical:.3g}"
    )


def _dominant_column(points: Input, rank: int) -> str | None:
    """A column far wider than another, in data that has over `rank` dimensions once rescaled."""
    sample = points.values[evenly(points.shape[0], _SAMPLED_POINTS), :]
    if points.sparse:
        columns = np.unique(sample.indices)
        sample = sample[:, columns].toarray()
    else:
        columns = np.arange(points.shape[1])
    sample = to_host(sample).astype(np.float64)
    widths = np.ptp(sample, axis=0)
    # A column that varies only in its last digits holds no dimension.
    varies = widths > _DWARFS * np.finfo(points.dtype).eps * np.abs(sample).max(axis=0)
    if not varies.any() or widths.max() / _DWARFS < widths[varies].min():
        return None
    varies[widths.argmax()] = True
    rescaled = (sample - sample[0])[:, varies] / widths[varies]
    if np.linalg.matrix_rank(rescaled, rtol=_RANK_TOLERANCE) <= rank:
        return None
    column = int(columns[widths.argmax()])
    return (
        f"In X, column {points.column_label(column)} spans {widths.max():.3g}, where another spans "
        f"{widths[varies].min():.3g}"
    )
