"""Sweeps are keyed by a recipe's text, and reading one drops the keys that nothing matches."""

import json
from pathlib import Path

import pytest

from matrixcore._tools.bench.sweeps import read_sweep

RESULTS = Path(__file__).parents[3] / "benchmarks" / "results"
SWEEPS = sorted(x.name for x in RESULTS.glob("*.json") if b'"columns"' in x.read_bytes())


def test_the_sweep_that_the_model_is_fitted_to_is_among_them():
    assert "sweep-h200.json" in SWEEPS


@pytest.mark.parametrize("name", SWEEPS)
def test_the_stored_keys_match_recipes_on_offer(name):
    products = json.loads((RESULTS / name).read_bytes())["products"]
    stored = sum(len(times) for *_, times in products)
    sweep = read_sweep(RESULTS / name, *{in_set for in_set, *_ in products})
    assert sum(len(each.seconds) for each in sweep) == stored
