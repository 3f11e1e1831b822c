"""Fills the figures of performance.md and the README, and the chart, from benchmarks/results.

python docs/generate_performance.py
"""

import json
import re
import textwrap
from pathlib import Path
from statistics import geometric_mean, mean

import matrixcore as mc
from matrixcore._api.plan import recipe_of
from matrixcore._gemm.quantized_format import WEIGHT_FORMATS
from matrixcore._tools.bench.models_suite import JOBS as MODEL_JOBS
from matrixcore._tools.bench.random_suite import (
    CLASS_TARGETS,
    F32_ERROR_FROM_K,
    JOBS,
    NEW_SIZE_LIMIT,
    PRODUCTS_PER_CLASS,
)
from matrixcore._tools.bench.results import Results
from matrixcore._tools.bench.sweeps import accuracy, pick_losses, read_sweep

DOCS = Path(__file__).parent
RESULTS = DOCS.parent / "benchmarks" / "results"
PAGE = DOCS / "performance.md"
README = DOCS.parent / "README.md"
BLOCK = re.compile(r"(<!-- (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
RIVALS = ("PyTorch", "Humming")
CLASS_NAMES = {
    "decode": "bf16 layers, 1 to 64 tokens",
    "mid": "bf16 layers, 64 to 1024 tokens",
    "prefill": "bf16 layers, 1024 to 8192 tokens",
    "wgrad": "bf16 weight gradients",
    "fp8": "fp8 layers",
    "batch": "Batches of small bf16 matrices",
    "f32-any": "f32 of any size",
    "f64-any": "f64 of any size",
    "f16-any": "f16 of any size and layout",
    "invariant": "bf16 layers with `reproducible=True`",
}


def table(headings, rows, numbers_from=1):
    rules = ["---" if index < numbers_from else "---:" for index in range(len(headings))]
    lines = (headings, rules, *rows)
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


def duration(seconds):
    if seconds is None:
        return ""
    return f"{seconds:.2f} s" if seconds >= 0.05 else f"{seconds * 1e6:,.1f} µs"


def setup(main, held_out):
    versions = ", ".join(f"{name} {version}" for name, version in main.versions.items())
    return f"Measured on an {main.device} on {main.date}, with {versions}.\n"


def paragraph(text):
    return textwrap.fill(text, 100, break_on_hyphens=False) + "\n"


def recorded(name):
    return RESULTS / f"{name}-h200.json"


def random_suite():
    """Only a whole run is shown, since a product that is left out could be the worst."""
    path = recorded("random")
    results = Results.read(path, checked=True)
    timed = [each.group for each in results.measurements if each.ratio]
    timed += [each.name for each in results.overheads]
    counts = dict.fromkeys(CLASS_TARGETS, PRODUCTS_PER_CLASS) | dict.fromkeys(JOBS, 1)
    if short := [name for name, count in counts.items() if timed.count(name) != count]:
        raise SystemExit(f"{path} lacks ratios in {', '.join(short)}. Record the whole suite.")
    return results


def class_summaries(results):
    return [each for each in results.summaries() if each.group in CLASS_TARGETS]


def jobs(results):
    """Each one's name, both sides' times, its ratio and its target."""
    for each in results.summaries():
        if each.group in JOBS:
            (job,) = (x for x in results.measurements if x.group == each.group)
            yield job.group, job.seconds, job.peer_seconds, job.ratio, each.target.mean
    (host,) = results.overheads
    ratio = host.peer_seconds / host.seconds
    yield host.name, host.seconds, host.peer_seconds, ratio, 1 / NEW_SIZE_LIMIT


def against(ratio, target):
    digits = 3 if ratio < target <= round(ratio, 2) else 2
    return f"{ratio:.{digits}f}" + " **missed**" * (ratio < target)


def random_setup(main, held_out):
    results = random_suite()
    return f"{setup(results, None).rstrip()} The seed is {results.seed}.\n"


def random_classes(main, held_out):
    results, rows = random_suite(), []
    for group, average, least, target in class_summaries(results):
        members = [each for each in results.measurements if each.group == group]
        worst = min(members, key=lambda each: each.ratio)
        kind = f"{worst.dtype} {worst.layout[1]}" + " Aᵀ" * (worst.layout[0] == "col")
        figures = f"{target.mean:.2f}", against(average, target.mean), against(least, target.least)
        slower = f"{sum(each.ratio < 1 for each in members)} of {len(members)}"
        rows.append((group, *figures, slower, f"{kind} {worst.sizes}"))
    legend = "A mean is geometric. In the worst case's type, `row` or `col` is B's layout.\n\n"
    return (
        legend
        + table(("Class", "Target", "Mean", "Worst", "Under 1", "The worst case"), rows)
        + "\n"
    )


def random_jobs(main, held_out):
    rows = [
        (name, duration(ours), duration(theirs), f"{target:.2f}", against(ratio, target))
        for name, ours, theirs, ratio, target in jobs(random_suite())
    ]
    return table(("Other job", "Ours", "The peer's", "Target", "Ratio"), rows) + "\n"


def random_notes(main, held_out):
    errors = [ratio for ratio, _ in random_suite().f32_errors()]
    return paragraph(
        f"From K = {F32_ERROR_FROM_K}, f32's error is no larger than cuBLAS's in "
        f"{sum(each <= 1 for each in errors)} of {len(errors)} products. At worst it is "
        f"{max(errors):.2f} times as large."
    )


def whole_suite(name):
    path = recorded(name)
    if (results := Results.read(path, checked=True)).failures:
        raise SystemExit(f"{path} has failures. Record the whole suite.")
    return results


def dated(results):
    return f"On an {results.device} on {results.date}, with the seed {results.seed}:\n\n"


def science(main, held_out):
    results = whole_suite("science")
    rows = [
        (group, f"{target.mean:.2f}", against(average, target.mean), f"{least:.2f}")
        for group, average, least, target in results.summaries()
    ]
    return dated(results) + table(("Class", "Target", "Mean", "Worst"), rows)


def format_rows(results):
    """Each class of products, and under it each of its formats beside the rivals."""
    for group, average, least, target in results.summaries():
        goal = (f"{target.mean:.2f}", against(average, target.mean)) if target else None
        yield group, *(goal or ("", f"{average:.2f}")), f"{least:.2f}", *[""] * len(RIVALS)
        members = [each for each in results.measurements if each.group == group and each.weights]
        for name in dict.fromkeys(each.weights for each in members):
            own = [each for each in members if each.weights == name]
            ratios = [each.ratio for each in own]
            rivals = ([(each.rivals or {}).get(rival) for each in own] for rival in RIVALS)
            means = (f"{geometric_mean(each):.2f}" if all(each) else "" for each in rivals)
            yield f"· {name}", "", f"{geometric_mean(ratios):.2f}", f"{min(ratios):.2f}", *means


def models(main, held_out):
    results = whole_suite("models")
    jobs = [
        (
            each.name,
            *(f"{rate:,.0f}" for rate in (each.tokens_per_second, each.peer_tokens_per_second)),
            f"{MODEL_JOBS[each.name].target:.2f}",
            against(each.ratio, MODEL_JOBS[each.name].target),
            f"{each.bytes / each.peer_bytes:.2f}" if MODEL_JOBS[each.name].most_memory else "",
        )
        for each in results.jobs
    ]
    return (
        dated(results)
        + table(("Class", "Target", "Mean", "Worst", *RIVALS), list(format_rows(results)))
        + "\n"
        + table(("Job", "Tokens a second", "PyTorch's", "Target", "Ratio", "Memory"), jobs)
    )


def weight_ratios():
    """For each format and number of tokens, the mean ratio of the recipes that are picked."""
    stored, ratios = json.loads(recorded("weights").read_bytes()), {}
    timed = {
        (name, *shape, recipe): ratio for name, shape, recipe, _, ratio in stored["candidates"]
    }
    for name, *shape in dict.fromkeys(key[:4] for key in timed if {*key[2:4]} == {14336, 4096}):
        op = mc.Op(tuple(shape), "bf16", weights=name, layout=("row", "col"), out_dtype="bf16")
        pick = str(recipe_of(mc.plan(op, stored["device"])))
        ratios.setdefault((name, shape[0]), []).append(timed[name, *shape, pick])
    return {case: geometric_mean(each) for case, each in ratios.items()}


def weights(main, held_out):
    ratios = weight_ratios()
    tokens = sorted({m for _, m in ratios})
    rows = [(name, *(f"{ratios[name, m]:.2f}" for m in tokens)) for name in WEIGHT_FORMATS]
    return table(("Format", *(f"M = {m}" for m in tokens)), rows)


def recorded_amx():
    return json.loads((RESULTS / "amx-emeraldrapids.json").read_bytes())


def amx(main, held_out):
    run = recorded_amx()
    rows = [
        (
            each["product"].strip().replace("x", "×"),
            *(f"{each[x]:.2f}" for x in ("ours", "pytorch", "ratio")),
        )
        for each in run["results"]
    ]
    heading = f"On Emerald Rapids, with {run['threads']} threads and PyTorch {run['pytorch']}:"
    return f"{heading}\n\n" + table(("Product", "Ours, Top/s", "PyTorch's", "Ratio"), rows)


def recorded_workloads():
    return json.loads(recorded("workloads").read_bytes())["workloads"]


def span(ratios):
    return " to ".join(dict.fromkeys(f"{each:.2f}×" for each in (min(ratios), max(ratios))))


def range_against(peer):
    return span([x["ratios"][peer] for x in recorded_workloads() if peer in x["ratios"]])


def bullets(*lines):
    return "".join(textwrap.indent(paragraph(line), "  ").replace(" ", "-", 1) for line in lines)


def fixed_speed(main, held_out):
    """The README's figures at fixed sizes."""
    fixed = {each.group: f"{each.mean:.2f}×" for each in main.summaries()}
    least = {each.group: f"{each.least:.2f}×" for each in main.summaries()}
    on_amx = recorded_amx()["results"]
    large = [each["ratio"] for each in on_amx if "4096x4096x4096" in each["product"]]
    smaller = [each["ratio"] for each in on_amx if "4096x4096x4096" not in each["product"]]
    return bullets(
        f"Large floating-point GEMMs run at {fixed['large']}, medium ones at {fixed['medium']} "
        f"({least['medium']} at worst), int8 at {fixed['int8']}, f32 at {fixed['f32']}, odd sizes "
        f"at {fixed['odd']}, and batches of tiny matrices at {fixed['tiny']}.",
        f"Scaled fp8 runs at {range_against('torch._scaled_mm')} `torch._scaled_mm`, convolution "
        f"at {range_against('cuDNN')} cuDNN, and 2:4 bf16 at "
        f"{range_against('our dense product')} our dense GEMM.",
        f"AMX runs at {span(large)} PyTorch on the same Xeon at 4096³, and at "
        f"{span(smaller)} on smaller products.",
    )


def speed(main, held_out):
    """The README's figures at random sizes."""
    results = random_suite()
    rows = [
        (CLASS_NAMES[each.group], f"{each.mean:.2f}×", f"{each.least:.2f}×")
        for each in class_summaries(results)
    ]
    job = {name: f"{ratio:.2f}×" for name, _, _, ratio, _ in jobs(results)}
    (host,) = results.overheads
    means = {each.group: f"{each.mean:.2f}×" for each in whole_suite("science").summaries()}
    of_models = whole_suite("models")
    means |= {each.group: f"{each.mean:.2f}×" for each in of_models.summaries()}
    job |= {each.name: f"{each.ratio:.2f}×" for each in of_models.jobs}
    others = bullets(
        f"4-bit weights run at {means['w4-decode']} bf16 for up to 16 tokens, {means['w4-batch']} "
        f"for about 64 and {means['w4-prefill']} in prefill, and 8-bit ones at "
        f"{means['w8-decode']} for up to 16. Experts run at {means['grouped']} `grouped_mm`.",
        f"A compiled 7B model generates {job['int4-7b']} as fast with int4 weights. Eager "
        f"generation runs at {job['bf16-eager']} in bf16, and {job['fp8-eager']} in fp8.",
        f"Large f32 runs at {job['gelu']} on a GELU's output, {job['softmax']} on a softmax's, "
        f"{job['rbf']} on an RBF kernel, and {job['wide-range']} on data that spans 2¹⁰⁰. A tall "
        f"`x.T @ x` runs at {job['gram']}.",
        f"Large c64 runs at {means['c64']}, c128 at {means['c128']}, and f64 through int8 at "
        f"{means['via-i8']}. `einsum` runs at {means['attention']} `torch.einsum` on attention, "
        f"and {means['networks']} on tensor networks.",
        f"int8 runs at {job['int8-mma']} on the kernel that other GPUs get.",
        f"The first call at a new size takes {host.seconds / host.peer_seconds:.1f}× PyTorch's "
        "time on the host.",
    )
    return table(("GEMMs", "Mean", "Worst"), rows) + "\n" + others


def classes(main, held_out):
    def cell(summary):
        return f"{summary.mean:.2f} ({summary.least:.2f})" + " **missed**" * (not summary.is_met)

    runs = {"Main suite": main, "Held-out suite": held_out}
    classes = zip(*(each.summaries() for each in runs.values()), strict=True)
    rows = [(each[0].group, each[0].target.mean, *map(cell, each)) for each in classes]
    return table(("Class", "Target", *runs), rows)


def products(measurements):
    rows = [
        (
            *(each.group, f"{each.dtype} {each.layout[1]}", each.sizes, duration(each.seconds)),
            f"{each.operations_per_second / 1e12:,.0f}",
            f"{each.roofline_share:.0%}" if each.roofline_share else "",
            f"{each.ratio:.2f}",
        )
        for each in measurements
    ]
    return table(("Class", "Type and B", "M×N×K", "Time", "Top/s", "Roofline", "Ratio"), rows, 3)


def losses(main, held_out):
    everything = main.measurements + held_out.measurements
    return products(x for x in everything if x.ratio < 0.97 and x.pinned is None)


def notes(main, held_out):
    odd = [f"{x.padded_peer_ratio:.2f}" for x in main.measurements if x.group == "odd"]
    f32 = [x for x in main.measurements if x.group == "f32"]
    ours = " and ".join(f"{x.error:.1e}" for x in f32)
    theirs = " and ".join(f"{x.peer_error:.1e}" for x in f32)
    return (
        f"- Against padding, cuBLAS and slicing, the odd sizes' ratios are {' and '.join(odd)}.\n"
        f"- The f32 products' relative errors are {ours}, and cuBLAS's {theirs}.\n"
    )


def overheads(main, held_out):
    rows = [
        (each.name, each.peer or "", duration(each.seconds), duration(each.peer_seconds))
        for each in main.overheads
    ]
    return table(("", "Peer", "Ours", "The peer's"), rows, 2)


def reproducible(main, held_out):
    shares = json.loads(recorded("reproducible").read_bytes())["shares"]
    rows = [(dtype, "×".join(map(str, shape)), f"{share:.2f}") for dtype, shape, share in shares]
    return table(("Type", "M×N×K", "Share of the default's speed"), rows, 2)


def model(main, held_out):
    timed = read_sweep(recorded("predictions"), "held-out")
    lost, found = pick_losses(timed), accuracy(timed)
    times = [each.seconds[each.pick.recipe] for each in timed]
    return bullets(
        f"These figures are for {len(timed)} products that it was not fitted to. They take from "
        f"{min(times) * 1e6:.0f} µs to {max(times) * 1e3:.1f} ms.",
        f"Its pick is {mean(lost):.1%} slower on average than the best of up to "
        f"{max(len(each.seconds) for each in timed)} candidates, and "
        f"{max(lost):.0%} at worst.",
        f"The predicted time errs by {found.median_error:.1%} at the median and "
        f"{found.error_at_95:.1%} at the 95th percentile. Predicted and achieved rates correlate "
        f"at {found.correlation:.2%}.",
    )


def workloads(main, held_out):
    rows = [
        (
            *(each["name"], each["sizes"]),
            "; ".join(f"{ratio:.2f} of {peer}" for peer, ratio in each["ratios"].items()),
            duration(each["seconds"]),
            *(f"{each['operations'] / each[x] / 1e12:,.0f}" for x in ("seconds", "least_seconds")),
        )
        for each in recorded_workloads()
    ]
    return table(("Workload", "Sizes", "Speed", "Time", "Top/s", "Best turn"), rows, 3)


def training(main, held_out):
    run = json.loads(recorded("training").read_bytes())
    theirs, ours = run["pytorch"], run["matrixcore"]
    return (
        f"A step takes {ours['median_step_ms']:.1f} ms, against PyTorch's "
        f"{theirs['median_step_ms']:.1f} ms. Over {run['options']['steps']} steps the loss falls "
        f"from {ours['losses'][0]:.2f} to\n{ours['losses'][-1]:.3f}, against "
        f"{theirs['losses'][-1]:.3f}, and the two curves are never more than "
        f"{run['largest_loss_difference']:.3f} apart.\n"
    )


def suites():
    return Results.read(recorded("main")), Results.read(recorded("held-out"))


def page(path=PAGE):
    blocks = (setup, classes, losses, notes, overheads, reproducible, workloads, training, model)
    blocks += (random_setup, random_classes, random_jobs, random_notes, speed, fixed_speed)
    blocks += (science, weights, models, amx)
    writers = {each.__name__: each for each in blocks}
    writers["products"] = lambda main, held_out: products(main.measurements)
    both = suites()

    def filled(found):
        return found[1] + writers[found[2]](*both) + found[3]

    return BLOCK.sub(filled, path.read_text(encoding="utf-8"))


def draw_chart(path):
    import matplotlib as mpl
    from matplotlib.figure import Figure

    main, held_out = suites()
    groups = [each.group for each in main.summaries()]
    figure = Figure((8, 4.6), layout="constrained")
    axes = figure.subplots()
    axes.axvline(1, color="0.3", linewidth=1)
    for results, label, shift, style in (
        (main, "main suite", -0.14, {"color": "#1f6fb4"}),
        (held_out, "held-out suite", 0.14, {"color": "#e07b1a", "marker": "D"}),
    ):
        places = [groups.index(each.group) + shift for each in results.measurements]
        ratios = [each.ratio for each in results.measurements]
        axes.scatter(ratios, places, 18, label=label, alpha=0.75, linewidths=0, **style)
    targets = [each.target.mean for each in main.summaries()]
    axes.scatter(targets, range(len(groups)), 260, "black", marker="|", label="target for the mean")
    names = [f"pinned to {name}" if name.endswith("mma") else name for name in groups]
    axes.set(xscale="log", ylim=(len(groups) - 0.5, -0.5), title=main.device)
    axes.set_xlabel("cuBLAS's time ÷ matrixcore's (higher is faster)")
    axes.set_yticks(range(len(groups)), names)
    ticks = (0.4, 0.5, 0.7, 1, 1.5, 2, 3, 5, 8, 12)
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.minorticks_off()
    axes.grid(color="0.9")
    axes.set_axisbelow(True)
    axes.legend(loc="center left")
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "matrixcore"}):
        figure.savefig(path, metadata={"Date": None})


if __name__ == "__main__":
    for target, filled in {each: page(each) for each in (PAGE, README)}.items():
        target.write_text(filled, encoding="utf-8")
    draw_chart(DOCS / "performance.svg")
