"""The transformations by name."""

from typing import Literal, get_args

from gpudr._algorithms.stress.dissimilarities import POWERS, Weighting
from gpudr._algorithms.stress.transformations.base import Transformation
from gpudr._algorithms.stress.transformations.monotone import TIES, TieRule
from gpudr._algorithms.stress.transformations.ordinal import Ordinal
from gpudr._algorithms.stress.transformations.ratio import Ratio
from gpudr._algorithms.stress.transformations.spline import Interval, Spline
from gpudr._runtime.parameters import check_choice, check_flag

TransformationName = Literal["ratio", "interval", "spline"]
_METRIC: dict[str, Transformation] = {"ratio": Ratio(), "interval": Interval(), "spline": Spline()}


def select_transformation(
    metric_mds: bool, name: TransformationName, ties: TieRule, weighting: Weighting
) -> Transformation:
    """Checks these arguments of `MDS`, and that they go together."""
    check_flag("metric_mds", metric_mds)
    check_choice("transformation", name, get_args(TransformationName))
    check_choice("ties", ties, TIES)
    check_choice("weighting", weighting, list(POWERS))
    if metric_mds:
        return _METRIC[name]
    if weighting or name != "ratio":
        option = f"weighting={weighting!r}" if weighting else f"transformation={name!r}"
        raise ValueError(f"{option} uses the distances' sizes, so it needs metric_mds=True.")
    return Ordinal(ties)
