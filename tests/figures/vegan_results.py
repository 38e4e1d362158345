"""What vegan computes: for a generated survey, and for its own data sets if they are at hand."""

import json
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def load(source):
    if source == "generated":  # by make_vegan_results.R, in the same folder
        return json.loads((ROOT / "tests" / "data" / "vegan_results.json").read_text())
    path = ROOT.parent / "shared" / "reference" / "vegan.json"
    if not path.exists():
        pytest.skip("vegan's own data sets are kept outside the repository")
    results = json.loads(path.read_text())
    return results | {"counts": results["varespec"]["data"]["values"]}


each_source = pytest.mark.parametrize(
    "source", [pytest.param("generated", marks=pytest.mark.reference), "published"]
)
