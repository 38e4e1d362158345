"""What the estimators share: scikit-learn's protocol, all-or-nothing fits, and pickles."""

import inspect
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, Generic, TypeVar

import numpy as np
import sklearn
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from gpudr._estimators.state import Model, Stored, from_pickle, to_pickle
from gpudr._runtime.config import Backend
from gpudr._runtime.devices.device import Array, Device, to_host
from gpudr._runtime.inputs.read import Data, Input, check_labels, read_points
from gpudr._runtime.job import job

M = TypeVar("M", bound=Model)


class Estimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator, Generic[M]):
    backend: Backend | None
    _model: M  # what its methods need
    _input: Input  # the kind and the columns of the array that was fitted, without its values

    def _job(
        self, data: Input, work: float, host_bound: bool = False
    ) -> AbstractContextManager[Device]:
        n_jobs = getattr(self, "n_jobs", None)
        return job(self.backend, data.device, work, n_jobs, host_bound=host_bound, dtype=data.dtype)

    def _commit(self, X: Data, data: Input, device: Device, model: M, **fitted: object) -> None:
        """Replace the last fit in one step, so that a fit that fails leaves it as it was."""
        state = {name: value for name, value in vars(self).items() if not name.endswith("_")}
        state["n_features_in_"] = data.shape[-1]
        state["backend_"] = device.name
        if data.columns is not None:
            # scikit-learn's rule for feature_names_in_, kept away from this estimator until the end
            names = BaseEstimator()
            validate_data(names, X, skip_check_array=True)
            state |= vars(names)
        state["_model"] = model
        state["_input"] = replace(data, values=np.empty(0, data.dtype), index=None)
        self.__dict__ = state | fitted

    def _check_fitted(self) -> None:
        if "_model" not in vars(self):
            check_is_fitted(self, "_model")

    def _read_new(self, X: Data, *, lazy: bool = False) -> Input:
        """Rows with the columns that were fitted."""
        self._check_fitted()
        data = read_points(X, lazy=lazy)
        self._check_columns(X, data)
        return data

    def _check_columns(self, X: Data, data: Input) -> None:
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
            data.columns, self._input.columns, f"{problem}The columns differ from the fit's"
        )
        if problem:
            raise ValueError(problem)

    def _output(self, data: Input, Y: Array) -> Array:
        """The result of a transform. A frame, if `set_output` asks for one, needs a host array."""
        chosen = getattr(self, "_sklearn_output_config", {}).get("transform")
        if (chosen or sklearn.get_config()["transform_output"]) != "default":
            return to_host(Y).astype(data.dtype, copy=False)
        return data.restore(Y)

    def __dir__(self) -> list[str]:
        # scikit-learn reads every listed attribute to display an estimator.
        return [name for name in object.__dir__(self) if not name.endswith("_matrix_")]

    def __getstate__(self) -> Stored:
        return to_pickle(dict(vars(self)))

    def __setstate__(self, state: Stored) -> None:
        # A parameter that is newer than the pickle takes its default.
        parameters = inspect.signature(type(self)).parameters.values()
        defaults: dict[str, Any] = {
            each.name: each.default for each in parameters if each.default is not each.empty
        }
        self.__dict__ = defaults | from_pickle(state)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.input_tags.sparse = True
        return tags
