"""`matrixcore bench --suite models`, with the CPU in the GPU's place."""

import json
import math
import os
import sys
import time
from dataclasses import replace
from functools import partial
from itertools import pairwise
from types import SimpleNamespace
from unittest import mock

import pytest

import matrixcore as mc
from matrixcore._cli import _bench_models
from matrixcore._tools.bench import models_suite
from matrixcore._tools.bench.models_suite import CLASSES, JOBS, Llama, drawn, uneven_ends
from matrixcore._tools.bench.results import JobResult, Results
from matrixcore._tools.bench.worker import TaskFailed, Worker
from tests.core.cli.test_bench import STORED
from tests.core.cli.test_bench_random import torch_on_cpu  # noqa: F401 (a fixture)

MODELS = ("bench", "--suite", "models", "-d", "cpu", "--seed", "1")
FOUR_BITS = {"int4", "mxfp4", "nvfp4"}
DRAWS = {
    "w4-decode": (FOUR_BITS, range(1, 17)),
    "w4-batch": (FOUR_BITS, range(48, 81)),
    "w4-prefill": (FOUR_BITS, range(2048, 4097)),
    "w8-decode": ({"int8", "fp8"}, range(1, 17)),
    "w4-small": ({"int4"}, range(1, 17)),
    "grouped": ({None}, range(300, 32769)),
}


@pytest.mark.parametrize("name", CLASSES)
def test_each_class_is_drawn_as_described(name):
    formats, tokens = DRAWS[name]
    ops = [each.op for seed in range(20) for each in drawn(seed, [name])]
    assert {op.weights for op in ops} == formats
    assert all(op.shape[0] in tokens for op in ops)
    if name == "grouped":
        assert {8, 128} <= {op.groups for op in ops} <= set(range(8, 129))
    else:
        assert {math.prod(op.shape[1:]) >= 50e6 for op in ops} == {name != "w4-small"}
    assert [x for x in drawn(1, CLASSES) if x.group == name] == drawn(1, [name]) != drawn(2, [name])


def test_groups_are_uneven_and_take_every_row():
    sizes = [end - start for start, end in pairwise([0, *uneven_ends(9000, 32)])]
    assert sum(sizes) == 9000
    assert 0 < 4 * min(sizes) < max(sizes)


def test_the_largest_model_has_7_billion_parameters():
    pytest.importorskip("transformers", reason="transformers is not installed")
    from matrixcore._tools.bench.model_jobs import _model, torch

    model = _model(JOBS["int4-7b"].model, torch.device("meta"), torch.bfloat16)
    assert model.num_parameters() // 10**9 == 7
    report = mc.torch.convert(model, weights="int4")
    assert report.bytes_after < report.bytes_before / 3


class InProcess(Worker):
    def run(self, seconds, function, *arguments):
        try:
            return function(*arguments)
        except (mc.MatrixCoreError, RuntimeError) as error:
            raise TaskFailed(str(error)) from error


@pytest.fixture
def small(monkeypatch, torch_on_cpu):  # noqa: F811
    """One small product of each format, and models of two narrow layers."""

    def cut(each):
        groups = each.op.groups and 3
        return replace(
            each, op=replace(each.op, shape=(min(each.op.shape[0], 24), 32, 256), groups=groups)
        )

    def in_turns(calls, sets, rounds, seconds):
        for call in calls:
            call(sets[-1])
        return [[1.0] * rounds, [2.0] * rounds]

    tiny = {name: job._replace(model=Llama(32, 128, 2, 2, 1, 64)) for name, job in JOBS.items()}
    sizes = {"PRODUCTS_PER_FORMAT": 1, "GROUPED_PRODUCTS": 1, "NEW_TOKENS": 2, "JOBS": tiny}
    for name, value in {**sizes, "TRAINING_BATCH": (2, 4)}.items():
        monkeypatch.setattr(models_suite, name, value)
    monkeypatch.setattr(models_suite, "drawn", lambda *given: [*map(cut, drawn(*given))])
    monkeypatch.setattr("matrixcore._tools.bench.graphs.in_turns", in_turns)
    monkeypatch.setattr("matrixcore._tools.bench.graphs.set_count", lambda size: 2)
    monkeypatch.setattr("matrixcore._cli._bench_run.uses_torch", lambda device: True)
    monkeypatch.setattr(_bench_models, "Worker", InProcess)
    monkeypatch.setattr(torch_on_cpu, "compile", partial(torch_on_cpu.compile, backend="eager"))
    monkeypatch.setenv("MATRIXCORE_DEVICE", "cpu")
    return torch_on_cpu


def int4_product(x, packed, group, scales_and_zeros):
    """What PyTorch's kernel computes, which has no such form on the CPU."""
    codes = packed.repeat_interleave(2, 1)
    codes[:, ::2] >>= 4
    scales, zeros = scales_and_zeros.repeat_interleave(group, 0).unbind(2)
    return x @ (((codes & 15).T.to(x.dtype) - 8) * scales + zeros)


def test_the_products_and_their_rivals(cli, small, monkeypatch, tmp_path):
    class HummingLayer(small.nn.Linear):
        def __init__(self, shape_n, shape_k, weight_config, torch_dtype):
            super().__init__(shape_k, shape_n, False, dtype=torch_dtype)
            self.requires_grad_(False)
            self.load_from_unquantized, self.transform = self.weight.copy_, lambda: None
            self.humming_config = shape_n

        def forward(self, x, tuning_config):
            assert json.loads(tuning_config) == [[0, 2**20, {}]]
            return super().forward(x)

    tune = SimpleNamespace(get_heuristics_config=lambda _: [(0, 2**20, {}), (2**20, 2**30, {})])
    monkeypatch.setitem(sys.modules, "humming.tune", tune)
    monkeypatch.setitem(sys.modules, "humming", SimpleNamespace(__spec__=True))
    monkeypatch.setitem(sys.modules, "humming.layer", SimpleNamespace(HummingLayer=HummingLayer))
    monkeypatch.setattr(small, "_convert_weight_to_int4pack", lambda codes, tiles: codes)
    monkeypatch.setattr(small, "_weight_int4pack_mm", int4_product)
    ran = cli(*MODELS, "--json", "--only", ",".join([*CLASSES, "rivals"]))
    assert (ran.code, ran.json["failures"]) == (0, {})
    assert [each["group"] for each in ran.json["measurements"]] == [
        name for name, (formats, _) in DRAWS.items() for _ in formats
    ]
    assert all(0 < each["error"] < 2**-8 for each in ran.json["measurements"])
    (tmp_path / "run.json").write_text(ran.out)
    shown = cli("bench", "--show", str(tmp_path / "run.json"))
    assert "w4-batch int4 24×32×256 1,000,000.0 2.00 2.00 2.00 w4-batch" in shown.prose
    assert "w4-decode 2.00 2.00 2.6 missed w4-batch 2.00 2.00 2.0 met" in shown.prose
    assert "grouped 2.00 2.00 1.05 met" in shown.prose
    assert max(map(len, shown.out.splitlines())) <= 80
    assert "dense roofline" in cli("roofline", "--results", str(tmp_path / "run.json")).err


def test_the_jobs(cli, small):
    pytest.importorskip("transformers", reason="transformers is not installed")
    with small._dynamo.config.patch(recompile_limit=2):  # one graph for each model
        ran = cli(*MODELS, "--json", "--only", "jobs")
    assert (ran.code, ran.json["failures"]) == (0, {})
    jobs = {each["name"]: each for each in ran.json["jobs"]}
    assert list(jobs) == list(JOBS)
    assert 0.01 < jobs["int4-7b"]["difference"] < 0.3
    assert jobs["int4-7b"]["bytes"] < jobs["int4-7b"]["peer_bytes"]
    assert (jobs["bf16-compiled"]["tokens_per_second"], jobs["bf16-compiled"]["ratio"]) == (1, 2)


def test_a_wrong_result_is_never_timed_and_costs_only_its_own_format(cli, small, monkeypatch):
    def wrong_for_int8(x, weights, **options):
        return mc.mma(x, weights, alpha=1.01 if weights.format == "int8" else 1, **options)

    monkeypatch.setattr("matrixcore._tools.bench.model_products.mma", wrong_for_int8)
    ran = cli(*MODELS, "--only", "w8-decode")
    assert ran.code == 1
    assert "w8-decode fp8" in ran.prose
    assert "1.7 partial No result for w8-decode int8" in ran.prose


def test_an_interrupted_run_keeps_what_it_has(cli, small, monkeypatch):
    monkeypatch.setattr(_bench_models._Run, "job", mock.Mock(side_effect=KeyboardInterrupt))
    ran = cli(*MODELS, "--json", "--only", "w4-small,int4-7b")
    assert (len(ran.json["measurements"]), list(ran.json["failures"])) == (1, ["the rest"])


def test_a_worker_outlives_errors_deaths_and_hangs():
    with Worker() as worker:
        first = worker.run(60, os.getpid)
        assert first == worker.run(60, os.getpid) != os.getpid()
        with pytest.raises(TaskFailed, match=r"did not end within 0\.1 s"):
            worker.run(0.1, time.sleep, 60)
        with pytest.raises(TaskFailed, match="ended with 3"):
            worker.run(60, os._exit, 3)
        with pytest.raises(TaskFailed, match="ValueError: invalid literal"):
            worker.run(60, int, "x")
        assert worker.run(60, abs, -2) == 2


def test_the_7b_job_needs_both_its_speed_and_its_memory(cli, tmp_path):
    jobs = [JobResult("int4-7b", 300, 150, ratio, 0.1, size, 100) for ratio, size in
            ((2, 30), (2, 34), (1.6, 30))]  # fmt: skip
    results = replace(Results.read(STORED), suite="models", measurements=[], jobs=jobs)
    (tmp_path / "run.json").write_text(json.dumps(results.to_json()))
    assert Results.read(tmp_path / "run.json").jobs == jobs
    prose = cli("bench", "--show", str(tmp_path / "run.json")).prose
    assert "2.00 1.7 0.30 met" in prose
    assert "2.00 1.7 0.34 missed" in prose
    assert "1.60 1.7 0.30 missed" in prose


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ((), "needs a GPU that PyTorch can use"),
        (("--only", "w4-decod"), "'w4-decode'"),
        (("--only", "rivals"), "Name one too"),
        (("--reproducible",), "Leave out --reproducible"),
    ],
)
def test_bad_arguments(cli, words, message):
    ran = cli(*MODELS, *words)
    assert ran.code == 2
    assert message in ran.err
