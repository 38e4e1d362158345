"""What the estimators that start from distances share: points with a metric, or a table."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
from sklearn.utils import Tags

from gpudr._algorithms.classical.euclidean import EuclideanModel
from gpudr._algorithms.classical.fit import ClassicalModel
from gpudr._algorithms.isomap import IsomapModel
from gpudr._algorithms.pairwise.domain import check_points
from gpudr._algorithms.pairwise.input import DistanceInput, is_precomputed
from gpudr._algorithms.pairwise.metrics import MetricName
from gpudr._algorithms.pairwise.source import DistanceSource
from gpudr._algorithms.stress.out_of_sample import StressModel
from gpudr._algorithms.tables.labelled import TableKind, read_new_rows
from gpudr._algorithms.tables.precomputed import (
    check_new_rows,
    read_precomputed,
    with_both_triangles,
)
from gpudr._algorithms.tables.validation import Absent
from gpudr._estimators.base import EmbeddingEstimator
from gpudr._kernels.subnormal import cast
from gpudr._runtime.devices.device import Array, Device, device_of, to_host
from gpudr._runtime.devices.recovery import public_call
from gpudr._runtime.inputs.input import Data, Input
from gpudr._runtime.inputs.read import read_points
from gpudr._runtime.job import job_at
from gpudr._runtime.memory import require
from gpudr._runtime.parameters import check_integer
from gpudr._tuning import runtime as tuning

M = TypeVar("M", bound=EuclideanModel | ClassicalModel | StressModel | IsomapModel)


class ProximityEstimator(EmbeddingEstimator[M]):
    metric: MetricName
    _embedding: np.ndarray  # the model's own copy, in float64: `embedding_` is handed out
    _matrix: Array = None  # the n x n attribute, once it has been read

    def _commit_embedding(
        self, given: DistanceInput, device: Device, model: M, Y: Array, **fitted: object
    ) -> None:
        data = given.data
        self._commit(
            data,
            device,
            model,
            embedding_=data.restore(cast(Y, data.dtype, device)),
            n_features_in_=data.shape[1] if given.metric else given.n,
            _embedding=np.array(to_host(Y), np.float64),
            _matrix=None,
            **{"_table": None if given.metric else data} | fitted,
        )

    @public_call
    def _transform(self, X: Data, absent: Absent = None) -> Array:
        """Of new points or, if the fit was precomputed, of their distances to the fitted ones."""
        self._check_fitted()
        model = self._model
        data = self._read_new_rows(X, absent)
        is_linear = isinstance(model, EuclideanModel)
        with (
            self._job(data, model.transform_work(data), is_linear and data.sparse) as device,
            np.errstate(over="ignore", invalid="ignore"),
        ):
            Y = model.transform(data, device)
            Y = cast(Y, data.dtype, device_of(Y))
            if not is_linear:  # as in PCA, a score beyond the dtype's range is infinite
                _refuse_overflow(Y, data)
            return self._output(data, Y)

    def _read_new_rows(self, X: Data, absent: Absent) -> Input:
        if self._model.points:
            data = read_points(X)
            check_points(data, self._model.points.metric)
        else:
            graph = self._model.graph if isinstance(self._model, IsomapModel) else None
            is_graph = graph is not None
            kind: TableKind = "graph" if is_graph else "distances"
            data = read_new_rows(X, self._point_labels(), kind, graph)
            data = with_both_triangles(data, is_kernel=False)
            data = check_new_rows(data, absent=absent, sparse=is_graph)
            if absent and data.shape[1] != self.n_features_in_:
                raise ValueError(
                    f"X has {data.shape[1]} features, but {type(self).__name__} is expecting "
                    f"{self.n_features_in_} features as input: a distance to every fitted point, "
                    f"with {absent} where there is none."
                )
        self._check_columns(data)
        return data

    def _distances(self, device: Device) -> DistanceSource:
        """Those that were fitted."""
        if self._model.points:
            return self._model.points.distances(self._input.dtype, device)
        return read_precomputed(self._callers_table(), device, absent="nan")

    @public_call
    def _square(self, name: str, source: Callable[[Device], DistanceSource]) -> Array:
        """The n x n attribute, which is computed when it is first read."""
        if self._matrix is None:
            n = len(self._embedding)
            data = self._input
            instead = "Compute some rows with gpudr.pairwise_distances or gpudr.shortest_path"
            require(n * n * data.dtype.itemsize, data.device, f"{name} of {n:,} points", instead)
            # Computed where it will lie, so that it never crosses between host and device.
            n_jobs = getattr(self, "n_jobs", None)
            with job_at(data.device, n * n * tuning.MATRIX_WORK, n_jobs) as device:
                self._matrix = data.restore(source(device).matrix())
        return self._matrix

    def _dissimilarity_matrix(self) -> Array:
        self._check_fitted()
        if self._model.points is None:
            table = self._callers_table()
            if len(table.shape) == 2:
                return table.values if table.wrap is None else table.restore(table.values)
        return self._square("dissimilarity_matrix_", self._distances)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        precomputed = is_precomputed(self.metric)
        tags.input_tags.pairwise = precomputed
        tags.input_tags.positive_only = precomputed
        tags.input_tags.sparse = not precomputed
        return tags


def _refuse_overflow(Y: Array, data: Input) -> None:
    xp = device_of(Y).xp
    finite = xp.all(xp.isfinite(Y), axis=1)
    if not xp.all(finite):
        raise ValueError(
            f"In X, {data.row(int(to_host(finite).argmin()))} lies too far from the fitted points "
            f"to be placed in {data.dtype}. If it holds a fill value, drop or impute that."
        )


def landmark_count(n_landmarks: int | None, n: int, k: int) -> int | None:
    """None if the fit is exact, as it is when every point is a landmark."""
    check_integer("n_landmarks", n_landmarks, k + 1, optional=True)
    return n_landmarks if n_landmarks is not None and n_landmarks < n else None
