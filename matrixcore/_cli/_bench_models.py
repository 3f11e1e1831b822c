"""`matrixcore bench --suite models`: running it, and printing its results."""

import importlib.util
import time
from collections.abc import Sequence
from dataclasses import replace

from matrixcore._cli._bench_run import (
    Run,
    note,
    print_failures,
    print_verdicts,
    ratio_text,
    require_torch,
    verdict,
)
from matrixcore._cli._output import print_paragraph, print_table, say
from matrixcore._table.devices import Device
from matrixcore._tools.bench import models_suite
from matrixcore._tools.bench.compiling import compile_in_parallel, kernels_to_compile
from matrixcore._tools.bench.models_suite import CLASSES, JOBS, RIVALS
from matrixcore._tools.bench.results import JobResult, Results
from matrixcore._tools.bench.suite import Item
from matrixcore._tools.bench.worker import Worker

NAMES = (*CLASSES, *JOBS, RIVALS)
_PRODUCT_SECONDS, _JOB_SECONDS = 60, 240  # after which a task counts as hung


class _Run(Run):
    def __init__(self, device: Device, seed: int, fallback: bool, worker: Worker) -> None:
        super().__init__(device, "models", seed, worker)
        self._fallback = fallback
        self._jobs: list[JobResult] = []
        self.results = replace(self.results, jobs=self._jobs)

    def product(self, item: Item) -> None:
        from matrixcore._tools.bench.model_products import measure

        name = " ".join(filter(None, (item.group, item.op.weights)))
        if found := self.attempt(name, _PRODUCT_SECONDS, measure, item, self._fallback):
            self.results.measurements.append(found)
            note(f"{item.group}: {item.op}: {found.seconds * 1e6:.1f} µs, {found.ratio:.2f}")

    def job(self, name: str) -> None:
        from matrixcore._tools.bench.model_jobs import run_job
        from matrixcore.torch import convert

        if found := self.attempt(name, _JOB_SECONDS, run_job, name, convert, self._fallback):
            self._jobs.append(found)
            note(f"{name}: {found.tokens_per_second:,.0f} tokens a second, {found.ratio:.2f}")

    def rival(self, rival: str, item: Item) -> None:
        from matrixcore._tools.bench.model_products import measure_rival

        name, rows = f"{rival} {item.op.weights}", self.results.measurements
        key = item.group, item.op.shape, item.op.weights
        places = [at for at, x in enumerate(rows) if (x.group, x.shape, x.weights) == key]
        if places and (ratio := self.attempt(name, _JOB_SECONDS, measure_rival, item, rival)):
            for at in places:
                rows[at] = replace(rows[at], rivals={**(rows[at].rivals or {}), rival: ratio})
            note(f"{rival}: {item.op}: {ratio:.2f}")


def run(device: Device, seed: int, names: Sequence[str], fallback: bool) -> Results:
    require_torch(device, "models")
    items = models_suite.drawn(seed, [name for name in names if name in CLASSES])
    jobs, start = [name for name in names if name in JOBS], time.perf_counter()
    ahead = items + [each for name in jobs for each in models_suite.items_of_job(name)]
    if kernels := kernels_to_compile(device, ahead, fallback):
        note(f"seed {seed}: compiling {len(kernels)} kernels")
        compile_in_parallel(device, kernels)
    compiled = time.perf_counter()

    # The rivals come last, since Humming compiles a kernel for each product.
    of_4_bits = [each for each in items if RIVALS in names and each.group.startswith("w4")]
    rivals = [("PyTorch", each) for each in of_4_bits if each.op.weights == "int4"]
    rivals += [("Humming", each) for each in of_4_bits if importlib.util.find_spec("humming")]
    with Worker() as worker:
        suite = _Run(device, seed, fallback, worker)
        with suite.interruptible():
            for item in items:
                suite.product(item)
            for name in jobs:
                suite.job(name)
            for rival, item in rivals:
                suite.rival(rival, item)
    note(f"{compiled - start:.0f} s to compile, {time.perf_counter() - compiled:.0f} s to measure")
    return suite.results


def _print_products(results: Results) -> None:
    rivals = list(dict.fromkeys(name for x in results.measurements for name in x.rivals or ()))
    rows = (
        (
            each.group, each.weights or f"{each.groups} groups", each.sizes,
            f"{each.seconds * 1e6:,.1f}", ratio_text(each.ratio),
            *(ratio_text((each.rivals or {}).get(name)) for name in rivals),
        )
        for each in results.measurements
    )  # fmt: skip
    headings = ("class", "weights", "M×N×K", "µs", "ratio", *rivals)
    print_table(headings, rows, right=headings[3:])
    peers = " or ".join(dict.fromkeys(each.peer for each in results.measurements if each.peer))
    print_paragraph(f"A ratio is the time of {peers} on bf16 weights, over ours or a rival's.")
    print_verdicts(results)


def _job_row(each: JobResult) -> tuple[object, ...]:
    job, share = JOBS.get(each.name), each.bytes / each.peer_bytes
    is_met = job and each.ratio >= job.target and share <= (job.most_memory or share)
    return (
        each.name, f"{each.tokens_per_second:,.0f}", f"{each.peer_tokens_per_second:,.0f}",
        ratio_text(each.ratio), job and job.target,
        ratio_text(share) if job and job.most_memory else "", job and verdict(bool(is_met)),
    )  # fmt: skip


def print_results(results: Results) -> None:
    if results.measurements:
        _print_products(results)
    if results.jobs:
        say()
        headings = ("model", "tokens/s", "PyTorch's", "ratio", "target", "memory", "")
        print_table(headings, map(_job_row, results.jobs), right=headings[1:6])
    print_failures(results)
