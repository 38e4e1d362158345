"""What the four estimators share: scikit-learn's protocol, whole fits, and the pickle format."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import numpy as np
import scipy.sparse as sp
import sklearn
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from gpudr._runtime.devices.device import Array, Device, to_host, to_host_deeply
from gpudr._runtime.inputs.read import Input, check_labels, read_points
from gpudr._runtime.job import job

FORMAT_VERSION = 1

T = TypeVar("T")


class Estimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Besides its public attributes, a fitted estimator has two dictionaries.

    `_model` holds the plain values and arrays that its methods need, and is pickled.
    `_cache` holds what can be rebuilt or belongs to the caller, and is not.
    """

    backend: str | None
    _model: dict[str, Any]
    _cache: dict[Any, Any]

    def _job(
        self, data: Input, work: float, host_bound: bool = False
    ) -> AbstractContextManager[Device]:
        n_jobs = getattr(self, "n_jobs", None)
        return job(self.backend, data.device, work, n_jobs, host_bound=host_bound, dtype=data.dtype)

    def _commit(
        self,
        X: Any,
        data: Input,
        device: Device,
        model: dict[str, Any],
        cache: dict[Any, Any],
        **public: Any,
    ) -> None:
        """Replace the last fit in one step, so that a fit that fails leaves it as it was."""
        state = {name: value for name, value in vars(self).items() if name[-1] != "_"}
        state["n_features_in_"], state["backend_"], labels = data.shape[-1], device.name, None
        if data.columns is not None:
            validate_data(names := BaseEstimator(), X, skip_check_array=True)
            state, labels = state | vars(names), list(map(str, data.columns))
        state["_model"] = {"labels": labels, "dtype": data.dtype.type.__name__} | model
        kind = Input(np.empty(0, data.dtype), data.name, data.device, data.wrap)
        self.__dict__ = state | public | {"_cache": {"kind": kind} | cache}

    def _check_fitted(self) -> None:
        if "_model" not in vars(self):
            check_is_fitted(self, "_model")

    def _read_new(self, X: Any, *, lazy: bool = False) -> Input:
        """Rows with the columns that were fitted."""
        self._check_fitted()
        data = read_points(X, lazy=lazy)
        self._check_columns(X, data)
        return data

    def _check_columns(self, X: Any, data: Input) -> None:
        named = data.columns is not None or hasattr(self, "feature_names_in_")
        problem = ""
        if named or data.shape[1] != self.n_features_in_:
            try:
                validate_data(
                    self, X if data.columns else data.values, skip_check_array=True, reset=False
                )
            except ValueError as error:
                problem = str(error)
        # scikit-learn looks only at labels that are text, and does not name reordered ones.
        check_labels(
            data.columns, self._model["labels"], f"{problem}The columns differ from the fit's"
        )
        if problem:
            raise ValueError(problem)

    def _output(self, data: Input, Y: Array) -> Array:
        """The result of a transform. A frame, if `set_output` asks for one, needs a host array."""
        chosen = getattr(self, "_sklearn_output_config", {}).get("transform")
        if (chosen or sklearn.get_config()["transform_output"]) != "default":
            return to_host(Y).astype(data.dtype, copy=False)
        return data.restore(Y)

    @property
    def _kind(self) -> Input:
        """The kind of array that was fitted; NumPy after unpickling."""
        self._check_fitted()
        return self._cache.get("kind") or Input(np.empty(0, self._model["dtype"]), "X")

    def _cached(self, name: str, device: Device, build: Callable[[], T]) -> T:
        key = cache_key(name, device)
        if key not in self._cache:
            self._cache[key] = build()
        return self._cache[key]

    def __dir__(self) -> list[str]:
        # scikit-learn reads every listed attribute to display an estimator.
        return [name for name in object.__dir__(self) if not name.endswith("_matrix_")]

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name != "_cache"}
        return to_host_deeply(state) | {"_format_version": FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        if (version := state.pop("_format_version")) > FORMAT_VERSION:
            raise ValueError(
                f"This model was saved in format {version}, and this gpudr reads up to "
                f"{FORMAT_VERSION}. Upgrade gpudr."
            )
        self.__dict__ = state | ({"_cache": {}} if "_model" in state else {})

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.input_tags.sparse = True
        return tags


def cache_key(name: str, device: Device) -> tuple[str, str, str]:
    return name, device.name, str(device.handle)


def packed(X: Array) -> Any:
    """A sparse matrix as plain arrays, since SciPy's own pickles may change."""
    if not sp.issparse(X):
        return X
    return {"data": X.data, "indices": X.indices, "indptr": X.indptr, "shape": X.shape}


def unpacked(X: Any) -> Array:
    if not isinstance(X, dict):
        return X
    return sp.csr_array((X["data"], X["indices"], X["indptr"]), shape=X["shape"])
