"""The cost model against an H200's recorded times: those that it was fitted to, and others."""

import runpy
from pathlib import Path
from statistics import mean

import pytest

import matrixcore as mc
from matrixcore._api.plan import recipe_of
from matrixcore._tools.bench.results import Results
from matrixcore._tools.bench.suite import SUITES
from matrixcore._tools.bench.sweeps import accuracy, pick_losses, read_sweep
from tests.documented import DOCS

RESULTS = Path(__file__).parents[3] / "benchmarks" / "results"


def recorded(name):
    return RESULTS / f"{name}-h200.json"


@pytest.fixture(scope="module", params=["fit", "held-out"])
def timed(request):
    fitted = read_sweep(recorded("sweep"), "fit")
    if request.param == "fit":  # a refit moves a few picks to recipes that were not timed
        return [each for each in fitted if each.pick.recipe in each.seconds]
    seen = {each.item.op for each in fitted}
    return [x for x in read_sweep(recorded("predictions"), "held-out") if x.item.op not in seen]


def test_the_pick_is_within_five_percent_of_the_best_candidate(timed):
    losses = pick_losses(timed)
    assert len(losses) >= 100
    assert mean(losses) <= 0.05


def test_predicted_times_agree_with_the_measured_ones(timed):
    assert len(timed) >= 200
    found = accuracy(timed)
    assert found.median_error <= 0.05
    assert found.error_at_95 < 0.20
    assert found.correlation >= 0.996


@pytest.mark.parametrize(
    ("shape", "bound"),
    [((8192, 8192, 8192), "compute"), ((1, 8192, 8192), "memory"), ((64, 64, 64), "latency")],
)
def test_a_prediction_names_its_bound(shape, bound):
    op = mc.Op(shape, "bf16")
    prediction = mc.predict(op, device="H100")
    assert (prediction.bound, prediction.validated) == (bound, True)
    assert str(prediction) in str(mc.plan(op, "H100"))


def test_other_cards_are_labelled_and_unknown_figures_refused():
    op = mc.Op((1024, 1024, 1024), "f16")
    assert "unvalidated" in str(mc.predict(op, device="T4"))
    for device in ("cpu", "sm_80"):
        with pytest.raises(mc.Unsupported, match="Name a product"):
            mc.predict(op, device=device)


def test_a_layer_needs_few_kernels_for_any_number_of_tokens():
    ops = [mc.Op((m, 4096, 4096), "bf16", layout=("row", "col")) for m in range(1, 8192, 37)]
    assert len({mc.plan(op, "H100").source for op in ops}) <= 12


def test_aligned_sizes_that_fill_their_waves_need_no_workspace():
    sizes = [(4096, 4096, 4096), (4096, 4096, 5000), (4000, 4096, 4104)]
    plans = [mc.plan(mc.Op(shape, "bf16", out_dtype="bf16"), "H100") for shape in sizes]
    assert [each.workspace_bytes for each in plans] == [0, 0, 0]


def test_the_manuals_figures_are_those_of_the_recorded_runs_and_of_this_model():
    page = runpy.run_path(str(DOCS / "generate_performance.py"))["page"]()
    stored = (DOCS / "performance.md").read_text(encoding="utf-8")
    assert stored == page, "run docs/generate_performance.py"


@pytest.mark.parametrize("suite", SUITES)
def test_the_recorded_benchmarks_ran_the_recipes_that_are_picked_now(suite):
    run = Results.read(recorded(suite))
    plans = (mc.plan(x.op, run.device, instruction=x.instruction) for x in SUITES[suite])
    assert [str(recipe_of(x)) for x in plans] == [x.recipe for x in run.measurements]
