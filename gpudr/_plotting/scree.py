"""How much each dimension adds."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gpudr._estimators.classical_mds import ClassicalMDS
from gpudr._plotting.canvas import Style, add_caption, add_legend
from gpudr._plotting.models import Model, last_step
from gpudr._runtime.devices.device import HOST
from gpudr._runtime.inputs.input import Data
from gpudr._runtime.inputs.read import read
from gpudr._tuning import plots as tuning

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_MARKED = 40  # dimensions that each get a marker
_NEGLIGIBLE = 5e-4  # of the trace: it would be written as 0.0%
_CAPTION_ROOM = 1.15  # times the top of the curve


class Spectrum(NamedTuple):
    values: np.ndarray
    name: str
    are_shares: bool
    caption: list[str]


def read_spectrum(model: Model | Data) -> Spectrum:
    values, name = model, ""
    if hasattr(model, "fit"):
        model = last_step(model)
        check_is_fitted(model)
        values, name = _by_dimension(model)
    data = read(values, "model")
    if len(data.shape) != 1 or not data.shape[0]:
        raise ValueError(f"scree needs a value for each dimension; got shape {data.shape}.")
    values = HOST.asarray(data.values, np.float64)
    are_shares = name == "explained variance"
    caption = _negative_eigenvalues(model, values) if are_shares else []
    return Spectrum(
        values, "share of the eigenvalues' sum" if caption else name, are_shares, caption
    )


def _by_dimension(model: Model) -> tuple[Data, str]:
    if hasattr(model, "residual_variance"):
        return model.residual_variance(), "residual variance"
    if hasattr(model, "explained_variance_ratio_"):
        return model.explained_variance_ratio_, "explained variance"
    if hasattr(model, "eigenvalues_"):
        return model.eigenvalues_, "eigenvalue"
    raise TypeError(
        f"{type(model).__name__} has no variance by dimension. Pass a PCA, KernelPCA, ClassicalMDS "
        "or Isomap, or a list such as the stress_ of fits in 1, 2, ... dimensions."
    )


def _negative_eigenvalues(model: Model, shares: np.ndarray) -> list[str]:
    """Distances that are not Euclidean have some, and then the positive shares add to over 1."""
    kept = shares[shares > 0].sum()
    if (
        isinstance(model, ClassicalMDS)
        and model.embedding_.shape[0] <= tuning.WHOLE_SPECTRUM_POINTS
    ):
        with suppress(AttributeError):  # a pickle holds no table
            excess = kept / model.goodness_of_fit()[1] - 1
            words = f"negative eigenvalues add to −{excess:.1%}, positive ones to {1 + excess:.1%}"
            return [words] if excess > _NEGLIGIBLE else []
    if kept > 1 + _NEGLIGIBLE or shares.min() < -_NEGLIGIBLE:
        return ["negative eigenvalues let the positive ones add to over 100%"]
    return []


def draw_scree(ax: Axes, spectrum: Spectrum, style: Style) -> None:
    from matplotlib.cbook import normalize_kwargs
    from matplotlib.lines import Line2D
    from matplotlib.ticker import MaxNLocator, PercentFormatter

    values, name, are_shares, caption = spectrum
    at = np.arange(1, len(values) + 1)
    curve = values.cumsum() if are_shares else values
    style = {"marker": "o" if len(at) <= _MOST_MARKED else ""} | normalize_kwargs(style, Line2D)
    (line,) = ax.plot(at, curve, **style)
    if are_shares:
        bars = ax.bar(at, values, color=line.get_color(), alpha=0.4)
        ax.yaxis.set_major_formatter(PercentFormatter(1))
    if "label" in style:
        curves = [each for each in ax.lines if not str(each.get_label()).startswith("_child")]
        add_legend(ax, curves, [str(each.get_label()) for each in curves])
    elif are_shares:
        add_legend(ax, [line, bars], ["cumulative", "each"], loc="center right")
    if caption:
        named = f"{style['label']}: " if "label" in style else ""
        add_caption(ax, [""] * len(ax.artists) + [named + caption[0]], "upper left")
        ax.update_datalim([(1, _CAPTION_ROOM * curve.max())])
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.update_datalim([(1, 0)])
    line.sticky_edges.y[:] = [0]
    ax.autoscale_view()
    ax.set(xlabel="dimension", ylabel=name)
