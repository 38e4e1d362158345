"""Stored models open whole. Each file holds a model, new rows and their transform.

Never write the files of a released format again.
"""

import pickle
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone
from support import assert_close, cloud

import gpudr
from gpudr._estimators.state import FORMAT_VERSION

FOLDER = Path(__file__).parents[1] / "data" / "pickles"
every_file = pytest.mark.parametrize("path", sorted(FOLDER.glob("*.pkl")), ids=lambda p: p.stem)


class Raw:
    """Stands in for an estimator, to show what its pickle holds."""


class RawUnpickler(pickle.Unpickler):
    def find_class(self, module, name):
        return Raw if module == "gpudr" else super().find_class(module, name)


def assert_holds(stored, original):
    """Every key and value of `original` is in `stored`."""
    if isinstance(original, dict):
        for key, value in original.items():
            assert_holds(stored[key], value)
    else:
        np.testing.assert_equal(stored, original)


@every_file
def test_it_transforms_as_before(path):
    model, new, expected = pickle.loads(path.read_bytes())
    assert_close(model.transform(new), expected)
    assert_close(pickle.loads(pickle.dumps(model)).transform(new), expected)


@every_file
def test_nothing_is_lost(path):
    with path.open("rb") as file:
        original = vars(RawUnpickler(file).load()[0])
    stored = pickle.loads(path.read_bytes())[0].__getstate__()
    assert stored.pop("_format_version") >= original.pop("_format_version")
    assert_holds(stored, original)


@every_file
def test_scikit_learns_tools_work_on_it(path):
    model = pickle.loads(path.read_bytes())[0]
    assert clone(model).get_params().keys() == type(model)().get_params().keys()
    assert type(model).__name__ in repr(model)
    assert type(model).__name__ in model._repr_html_()


def test_a_parameter_that_is_newer_than_the_pickle_takes_its_default():
    state = gpudr.Isomap(n_neighbors=9).fit(cloud()).__getstate__()
    del state["n_landmarks"]
    model = object.__new__(gpudr.Isomap)
    model.__setstate__(state)
    assert clone(model).get_params() == gpudr.Isomap(n_neighbors=9).get_params()


def test_a_newer_format_is_refused():
    state = gpudr.PCA().__getstate__() | {"_format_version": 99}
    with pytest.raises(ValueError, match="format 99"):
        gpudr.PCA().__setstate__(state)


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_every_format_has_files(version):
    assert any(FOLDER.glob(f"format{version}-*.pkl"))
