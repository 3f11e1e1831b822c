"""Fit the cost model's constants to the recorded sweeps, and print them. It needs SciPy.

python benchmarks/fit_model.py wgmma  # the warp-specialised kernel's
python benchmarks/fit_model.py  # the others
"""

import sys
from dataclasses import asdict, replace
from itertools import groupby
from pathlib import Path

import numpy as np
from calibration import RESTRAINT, print_fit

from matrixcore._gemm.machine import machine_of
from matrixcore._planner.constants import FITTED, FITTED_WGMMA
from matrixcore._planner.cost import estimate
from matrixcore._planner.wgmma_cost import Geometry, Workload, wgmma_times
from matrixcore._runtime.registry import backend_of
from matrixcore._tools.bench.sweeps import read_sweep

# The second is of earlier kernels, whose launches took about half a microsecond longer.
SWEEPS = ("sweep-h200.json", "sweep-h100.json")
CONTENDS_WITHIN = 1.7  # of the best time; slower recipes only have to be seen to be slow
RANKING_WEIGHT = 3  # of errors within a product, which decide the pick, against absolute ones


def residuals(predicted, measured, product, is_current):
    """`product` numbers the product of each time. Of earlier kernels' times, only ratios count."""
    errors, best = np.log(predicted / measured), np.full(product.max() + 1, np.inf)
    np.minimum.at(best, product, measured)
    weights = (best[product] / measured) ** 4
    totals = np.bincount(product, weights)
    bias = np.bincount(product, weights * errors) / totals
    within = errors - bias[product]
    # Overrating a slow recipe's cost is harmless.
    within = np.where(measured > CONTENDS_WITHIN * best[product], np.minimum(within, 0), within)
    shares = np.sqrt(np.maximum(weights, 0.25) / totals[product])
    return np.concatenate([bias[np.unique(product[is_current])], RANKING_WEIGHT * within * shares])


def fit(fitted, predict, trials, **options):
    """`predict` gives the seconds of all the trials, from constants like `fitted`."""
    measured = np.array([each.seconds[recipe] for each, recipe in trials])
    product = np.unique([id(each) for each, _ in trials], return_inverse=True)[1]
    is_current = np.array([each.device == trials[0][0].device for each, _ in trials])
    print_fit(
        fitted,
        lambda x: residuals(predict(x), measured, product, is_current),
        outlier=0.08,
        **options,
    )


def wgmma_predictor(trials):
    """For the trials of one card."""
    machine, workloads, geometries, around = machine_of(trials[0][0].device), [], [], []
    for each, recipe in trials:
        tiles = backend_of(each.device).tile_schedule(each.device, each.problem, recipe)
        workloads.append(Workload.of(machine, tiles))
        geometries.append(Geometry.of(recipe, machine.units))
        alone = wgmma_times(machine, workloads[-1], geometries[-1]).seconds
        around.append(estimate(each.device, each.problem, recipe).seconds - alone)
    arrays = Workload(*np.array(workloads).T), Geometry(*np.array(geometries, float).T)
    return lambda constants: wgmma_times(machine, *arrays, constants).seconds + around


def fit_wgmma(trials):
    cards = [wgmma_predictor(list(some)) for _, some in groupby(trials, lambda x: x[0].device)]
    held = {name: x for name, x in asdict(FITTED_WGMMA).items() if name.endswith("ed_row")}
    fit(FITTED_WGMMA, lambda x: np.concatenate([f(replace(x, **held)) for f in cards]), trials)


def fit_the_rest(trials):
    def predict(constants):
        return np.array([estimate(x.device, x.problem, y, constants).seconds for x, y in trials])

    # Other chips depend on these, and few of the times do. f64's have enough of their own.
    restraint = [RESTRAINT if name.startswith("wide_") else 2 for name in asdict(FITTED)]
    fit(FITTED, predict, trials, restraint=np.array(restraint))


def is_telling(each, recipe):
    """Whether the time depends on `Constants`. One of a product's wgmma recipes is enough."""
    if recipe.kernel != "wgmma":
        return True
    return recipe == next(x for x in each.seconds if x.kernel == "wgmma")


def main():
    results = Path(__file__).with_name("results")
    sweep = [each for name in SWEEPS for each in read_sweep(results / name, "fit")]
    trials = [(each, recipe) for each in sweep for recipe in each.seconds]
    if sys.argv[1:] == ["wgmma"]:
        fit_wgmma([trial for trial in trials if trial[1].kernel == "wgmma"])
    else:
        current = (x for x in trials if x[0].device == sweep[0].device and x[1].kernel != "direct")
        fit_the_rest([x for x in current if is_telling(*x)])


if __name__ == "__main__":
    main()
