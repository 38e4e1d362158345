"""What the estimators that start from distances share: points with a metric, or a table."""

from typing import Any

import numpy as np

from gpudr._algorithms.pairwise.input import DistanceInput
from gpudr._algorithms.pairwise.metrics import Metric
from gpudr._algorithms.pairwise.points import CrossDistances, PointDistances
from gpudr._algorithms.pairwise.precomputed import check_new_rows, read_precomputed
from gpudr._algorithms.pairwise.source import DistanceSource
from gpudr._estimators.base import Estimator, cache_key, packed, unpacked
from gpudr._kernels.subnormal import cast
from gpudr._runtime.devices.device import Array, Device, device_of, to_host
from gpudr._runtime.devices.recovery import public_call
from gpudr._runtime.inputs.read import Input, read, read_points
from gpudr._runtime.job import job_at
from gpudr._runtime.memory import require
from gpudr._runtime.parameters import check_integer


def own_copy(data: Input) -> Array:
    """The points as a model keeps them, safe from what the caller does to theirs."""
    if data.sparse:
        return data.values.astype(data.dtype)
    return data.device.copy(data.values, data.dtype)


class ProximityEstimator(Estimator):
    metric: Any
    n_components: int
    embedding_: Array

    def fit_transform(self, X: Any, y: Any = None) -> Array:
        """Fit, and return `embedding_`."""
        return self._output(self.fit(X)._kind, read(self.embedding_).values)

    def _source(
        self, given: DistanceInput, device: Device, missing: bool = False
    ) -> tuple[DistanceSource, dict[str, Any], dict[Any, Any]]:
        """The distances of a fit, with what the model and its cache keep of them."""
        if given.metric is None:
            return (
                given.source(device, missing),
                {"metric": None, "points": None},
                {"table": given.data},
            )
        X = own_copy(given.data)
        points = PointDistances(X, given.metric, given.data.dtype, device)
        model = {"metric": dict(vars(given.metric)), "points": packed(X)}
        return points, model, {cache_key("points", device): points}

    def _commit_embedding(
        self,
        X: Any,
        given: DistanceInput,
        device: Device,
        Y: Array,
        model: dict[str, Any],
        cache: dict[Any, Any],
        **public: Any,
    ) -> None:
        # The model has its own copy: `fit_transform` hands out `embedding_` itself.
        model = model | {"embedding": np.array(to_host(Y), np.float64)}
        features = given.data.shape[1] if given.metric else given.n
        public |= {
            "embedding_": given.data.restore(cast(Y, given.data.dtype, device)),
            "n_features_in_": features,
        }
        self._commit(X, given.data, device, model, cache, **public)

    def _output(self, data: Input, Y: Array) -> Array:
        return super()._output(data, cast(Y, data.dtype, device_of(Y)))

    @property
    def _n_features_out(self) -> int:
        return self.embedding_.shape[1]

    @property
    def _n(self) -> int:
        return len(self._model["embedding"])

    def _points(self, device: Device) -> PointDistances:
        model = self._model

        def build() -> PointDistances:
            X, metric = unpacked(model["points"]), Metric(**model["metric"])
            return PointDistances(X, metric, np.dtype(model["dtype"]), device)

        return self._cached("points", device, build)

    def _read_new_rows(self, X: Any, missing: bool = False, sparse: bool = False) -> Input:
        """New points or, if the fit was precomputed, their distances to the fitted ones."""
        self._check_fitted()
        data = read_points(read(X, graph=self._model["metric"] is None))
        if self._model["metric"] is None:
            data = check_new_rows(data, missing=missing, sparse=sparse)
        else:
            data.check_finite()
        self._check_columns(X, data)
        return data

    def _crossing(
        self, data: Input, points: PointDistances | None, device: Device
    ) -> CrossDistances:
        cloud = points.cloud if points else None
        return CrossDistances(data.values, cloud, np.dtype(self._model["dtype"]), device)

    def _fitted_source(self, device: Device, missing: bool = False) -> DistanceSource:
        if self._model["metric"] is not None:
            return self._points(device)
        return read_precomputed(self._callers_table(), device, missing=missing)

    def _callers_table(self) -> Input:
        if "table" not in self._cache:
            raise AttributeError("A precomputed matrix is not pickled. Fit again to use it.")
        return self._cache["table"]

    @public_call
    def _square(self, name: str, source: Any) -> Array:
        """An n x n attribute, computed when it is first read."""
        kind = self._kind
        if name not in self._cache:
            size, what = self._n**2 * kind.dtype.itemsize, f"{name} of {self._n:,} points"
            instead = "Compute some rows with gpudr.pairwise_distances or gpudr.shortest_path"
            require(size, kind.device, what, instead)
            # Computed where it will lie, so that it never crosses between host and device.
            with job_at(kind.device, self._n**2 * 100, getattr(self, "n_jobs", None)) as device:
                self._cache[name] = kind.restore(source(device).matrix())
        return self._cache[name]

    def _dissimilarities(self) -> Array:
        if self._kind and self._model["metric"] is None:
            table = self._callers_table()
            if len(table.shape) == 2:
                return table.values if table.wrap is None else table.restore(table.values)
        return self._square(
            "dissimilarity_matrix_", lambda device: self._fitted_source(device, True)
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        precomputed = isinstance(self.metric, str) and self.metric == "precomputed"
        tags.input_tags.pairwise = tags.input_tags.positive_only = precomputed
        tags.input_tags.sparse = not precomputed
        return tags


def landmark_count(n_landmarks: int | None, n: int, k: int) -> int | None:
    """None if the fit is exact, as it is when every point is a landmark."""
    check_integer("n_landmarks", n_landmarks, k + 1, optional=True)
    return n_landmarks if n_landmarks is not None and n_landmarks < n else None
