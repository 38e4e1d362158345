"""Variables on a map: loadings, fitted variables, and species at their weighted averages."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gpudr._ordination import FittedVariables, fit_variables
from gpudr._plotting.arguments import Coordinates
from gpudr._plotting.canvas import Style, count_of
from gpudr._plotting.maps.colors import level_name
from gpudr._plotting.maps.labels import Label
from gpudr._plotting.models import Model, last_step
from gpudr._runtime.devices.device import HOST, to_host
from gpudr._runtime.inputs.input import Data, Input
from gpudr._runtime.inputs.metadata import read_rows
from gpudr._runtime.inputs.names import as_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_REACH = 0.9  # of the longest arrow, as a share of the map's largest coordinate
_ARROW_COLOR, _SPECIES_COLOR, _CENTROID_COLOR = "#14336b", "#9c1c1c", "#222222"
_ARROW: Style = {"arrowstyle": "-|>", "mutation_scale": 9, "shrinkA": 0, "shrinkB": 0, "zorder": 2}


class Marks(NamedTuple):
    names: list[str]
    at: np.ndarray

    def greatest(self, weights: np.ndarray, most: int | None) -> Marks:
        """Of those with a positive weight, and in that order, which is their labels' priority."""
        kept = np.argsort(-weights, kind="stable")[: np.sum(weights > 0)][:most]
        return Marks([self.names[k] for k in kept], self.at[kept])

    def labels(self, color: str, tail: np.ndarray | None = None) -> list[Label]:
        return [Label(name, at, color, tail) for name, at in zip(self.names, self.at, strict=True)]


_NONE = Marks([], np.empty((0, 2)))


@dataclass(frozen=True)
class Biplot:
    origin: np.ndarray
    tips: Marks
    centroids: Marks
    species: Marks
    caption: list[str]
    note: list[str]

    def draw(self, ax: Axes) -> list[Label]:
        from matplotlib.patches import FancyArrowPatch

        for tip in self.tips.at:
            ax.add_patch(FancyArrowPatch(tuple(self.origin), tip, color=_ARROW_COLOR, **_ARROW))
        ax.update_datalim(self.tips.at)
        if self.centroids.names:
            ax.scatter(*self.centroids.at.T, marker="x", color=_CENTROID_COLOR)
        if self.species.names:
            x, y = self.species.at.T
            ax.scatter(x, y, marker="+", color=_SPECIES_COLOR, s=20, linewidths=0.8)
        return [
            *self.tips.labels(_ARROW_COLOR, self.origin),
            *self.centroids.labels(_CENTROID_COLOR),
            *self.species.labels(_SPECIES_COLOR),
        ]


def has_loadings(model: Model | Data) -> bool:
    return hasattr(model, "fit") and type(last_step(model)).__name__ == "PCA"


def read_biplot(
    shown: Coordinates,
    pca: Model,
    variables: Data,
    species: Data,
    most: int | None,
    max_p: float | None,
) -> Biplot:
    """With a `pca`, the arrows are its loadings."""
    if shown.points.shape[1] != 2:
        raise ValueError(f"A biplot needs two components; got {shown.points.shape[1]}.")
    if max_p is not None and getattr(variables, "p_values", None) is None:
        raise ValueError(
            "max_p needs p-values. As variables, pass the result of "
            "fit_variables(Y, variables, permutations=999)."
        )
    arrows, centroids, averages = _NONE, _NONE, _NONE
    if pca is not None:
        arrows = _loadings(pca, shown.components)
    elif variables is not None:
        arrows, centroids = _fitted(variables, shown, max_p)
    longest = arrows.greatest(np.hypot(*arrows.at.T), most)
    note = count_of(len(longest.names), len(arrows.names), "arrows")
    if species is not None:
        averages, totals = _weighted_averages(species, shown)
        averages = averages.greatest(totals, most)
        note += count_of(len(averages.names), len(totals), "species")

    origin, caption, scale = shown.points.mean(axis=0), [], 1.0
    if longest.names:
        reach = _REACH * np.abs(shown.points - origin).max()
        scale = float(f"{reach / np.hypot(*longest.at.T).max():.2g}")
        caption = [f"arrows: {'√r²' if pca is None else 'loadings'} × {scale:g}"]
    if max_p is not None:
        caption = [", ".join([*caption, f"p ≤ {max_p:g}"])]
    if isinstance(variables, FittedVariables) and (k := variables.directions.shape[1]) > 2:
        caption.append(f"variables were fitted in {k} dimensions")
    tips = Marks(longest.names, origin + scale * longest.at)
    return Biplot(origin, tips, centroids, averages, caption, note)


def _loadings(model: Model, components: list[int]) -> Marks:
    """So that scores times loadings give back the centred data (Gabriel 1971)."""
    pca = last_step(model)
    loadings = HOST.asarray(pca.components_, np.float64)[components].T
    if pca.whiten:
        loadings = loadings * np.sqrt(to_host(pca.explained_variance_)[components])
    names = getattr(pca, "feature_names_in_", range(len(loadings)))
    if model is not pca and len(model) > 1:
        names = model[:-1].get_feature_names_out()
    return Marks(as_text(names), loadings)


def _fitted(variables: Data, shown: Coordinates, max_p: float | None) -> tuple[Marks, Marks]:
    """Arrows of length √r², and centroids. A table is fitted to the two components alone."""
    if isinstance(variables, FittedVariables):
        fit, components = variables, shown.components
    else:
        fit = fit_variables(Input(shown.points, "Y", index=shown.sample_names), variables)
        components = [0, 1]
    directions = to_host(fit.directions)
    if directions.shape[1] <= max(components):
        raise ValueError(f"variables was fitted to only {directions.shape[1]} component(s).")
    count = len(directions)
    kept = np.full(len(fit.names), True) if max_p is None else to_host(fit.p_values) <= max_p
    vectors = directions[:, components] * np.sqrt(to_host(fit.r2)[:count, None])
    centers = {
        f"{name}: {level_name(level)}": to_host(at)[components]
        for name, is_kept in zip(fit.names[count:], kept[count:], strict=True)
        for level, at in fit.centroids[name].items()
        if is_kept
    }
    arrows = Marks(fit.names[:count], vectors).greatest(1.0 * kept[:count], None)
    return arrows, Marks(list(centers), np.reshape(list(centers.values()), (-1, 2)))


def _weighted_averages(species: Data, shown: Coordinates) -> tuple[Marks, np.ndarray]:
    """Each species at the mean of the sites, weighted by its abundance there; and its total."""
    n = len(shown.points)
    data = read_rows(species, n, shown.sample_names, "species")
    data.check_finite()
    counts = data.values if data.sparse else to_host(data.values)
    if counts.min() < 0:
        raise ValueError("species must hold abundances, which are zero or more.")
    sums = counts.T @ np.column_stack([shown.points, np.ones(n)])
    totals = sums[:, 2]
    names = as_text(range(len(totals)) if data.columns is None else data.columns)
    return Marks(names, sums[:, :2] / np.where(totals > 0, totals, 1)[:, None]), totals
