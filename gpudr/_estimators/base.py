"""What the estimators share: scikit-learn's protocol, all-or-nothing fits, and pickles."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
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
from gpudr._runtime.inputs.input import Data, Input, naming_rows_of
from gpudr._runtime.inputs.names import Labels, as_text, check_order, positions_in
from gpudr._runtime.inputs.read import read, read_points
from gpudr._runtime.job import job

M = TypeVar("M", bound=Model)


class Estimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator, Generic[M]):
    backend: Backend | None
    _model: M  # what its methods need
    _input: Input  # the kind and the columns of the array that was fitted, without its values

    @contextmanager
    def _job(self, data: Input, work: float, host_bound: bool = False) -> Iterator[Device]:
        n_jobs = getattr(self, "n_jobs", None)
        chosen = job(
            self.backend, data.device, work, n_jobs, host_bound=host_bound, dtype=data.dtype
        )
        with naming_rows_of(data), chosen as device:
            yield device

    def _commit(self, data: Input, device: Device, model: M, **fitted: object) -> None:
        """Replace the last fit in one step, so that a fit that fails leaves it as it was."""
        state = {name: value for name, value in vars(self).items() if not name.endswith("_")}
        state["n_features_in_"] = data.shape[-1]
        state["backend_"] = device.name
        if _has_feature_names(data):
            state["feature_names_in_"] = np.asarray(data.columns, object)
        state["_model"] = model
        state["_input"] = replace(data, values=np.empty(0, data.dtype), frame=None)
        self.__dict__ = state | fitted

    def _check_fitted(self) -> None:
        if "_model" not in vars(self):
            check_is_fitted(self, "_model")

    def _read_new(self, X: Data, *, lazy: bool = False) -> Input:
        """Rows with the columns that were fitted."""
        self._check_fitted()
        data = read_points(X, lazy=lazy)
        self._check_columns(data)
        return data

    def _point_labels(self) -> list[Labels | None]:
        """Those of a fitted table's columns and of its rows."""
        return [self._input.columns, getattr(self, "sample_names_", None)]

    def _check_columns(self, data: Input) -> None:
        if data.columns is not None and any(data.columns is own for own in self._point_labels()):
            return  # a table's, which were matched by name
        named = _has_feature_names(data) and data.frame is not None
        problem = ""
        if named or hasattr(self, "feature_names_in_") or data.shape[1] != self.n_features_in_:
            try:
                X = data.frame if named else data.values
                validate_data(self, X, skip_check_array=True, reset=False)
            except ValueError as error:
                problem = str(error)
        # scikit-learn looks only at labels that are text, and does not name reordered ones.
        check_order(
            data.columns, self._input.columns, f"{problem}The columns differ from the fit's"
        )
        if problem:
            raise ValueError(problem)

    def _in_order_of_components(self, scores: Input) -> Input:
        """Columns with other names than those of `transform`, such as PC1, go by position."""
        if scores.columns is None:
            return scores
        names = self.get_feature_names_out()
        is_named = not set(names).isdisjoint(as_text(scores.columns))
        order = positions_in(scores.columns, names, scores.name) if is_named else None
        if order is None:
            return scores
        return replace(scores, values=scores.device.take(scores.values, order, axis=1))

    def _output(self, data: Input, Y: Array) -> Array:
        """The result of a transform, as `set_output` asks for it."""
        chosen = getattr(self, "_sklearn_output_config", {}).get("transform")
        container = chosen or sklearn.get_config()["transform_output"]
        if container == "default":
            return data.restore(Y)
        Y = to_host(Y).astype(data.dtype, copy=False)
        if container != "pandas":
            return Y
        import pandas

        # scikit-learn names the columns. It would take the index from the argument itself.
        return pandas.DataFrame(Y, data.index, copy=False)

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


class EmbeddingEstimator(Estimator[M]):
    """One that keeps the map of its fitted points, and their names."""

    embedding_: Array
    _table: Input | None = None  # the caller's precomputed matrix

    def fit_transform(self, X: Data, y: object = None) -> Array:
        """Fit, and return `embedding_`.

        Parameters
        ----------
        X : array of shape (n_samples, n_features), or a precomputed matrix
        y : ignored

        Returns
        -------
        array of shape (n_samples, n_components)
        """
        return self.fit(X)._fitted_embedding()

    def _fitted_embedding(self) -> Array:
        return self._output(self._input, read(self.embedding_).values)

    def _commit(self, data: Input, device: Device, model: M, **fitted: object) -> None:
        if data.names is not None:
            fitted["sample_names_"] = data.names.copy()
        super()._commit(data, device, model, **fitted)

    def _callers_table(self) -> Input:
        if self._table is None:
            raise AttributeError("A precomputed matrix is not pickled. Fit again to use it.")
        return self._table

    @property
    def _n_features_out(self) -> int:
        return self.embedding_.shape[1]


def _has_feature_names(data: Input) -> bool:
    """By scikit-learn's rule."""
    return data.columns is not None and all(isinstance(label, str) for label in data.columns)
