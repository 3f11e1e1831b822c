"""`matrixcore bench --suite science`, with the CPU in the GPU's place."""

import math
import pickle
from dataclasses import replace

import numpy as np
import pytest

import matrixcore as mc
from matrixcore._cli import _bench_science
from matrixcore._gemm.contraction import contraction_of
from matrixcore._tools.bench import science_suite
from matrixcore._tools.bench.science_suite import CLASSES, drawn
from tests.core.cli.test_bench_models import InProcess
from tests.core.cli.test_bench_random import torch_on_cpu  # noqa: F401 (a fixture)

SCIENCE = ("bench", "--suite", "science", "-d", "cpu", "--seed", "1")


@pytest.mark.parametrize("name", CLASSES)
def test_a_class_depends_only_on_the_seed(name):
    assert [x for x in drawn(1, CLASSES) if x.group == name] == drawn(1, [name]) != drawn(2, [name])
    assert pickle.loads(pickle.dumps(drawn(1, [name]))) == drawn(1, [name])


def test_every_contraction_is_one_product_that_fits_in_memory():
    for job in (each for seed in range(30) for each in drawn(seed, CLASSES) if each.subscripts):
        layouts = [(shape, None, None) for shape in job.shapes]
        steps = contraction_of(("subscripts", job.subscripts), layouts, None, True, True)
        assert len(steps.products) == 1
        assert max(map(math.prod, (steps.shape, *job.shapes))) <= 2**30


@pytest.fixture
def small(monkeypatch, torch_on_cpu):  # noqa: F811
    def cut(job):
        shapes = tuple(tuple(2 + size % 5 for size in shape) for shape in job.shapes)
        return job._replace(op=replace(job.op, shape=(8, 16, 32)), shapes=shapes)

    def in_turns(calls, sets, rounds, seconds):
        assert np.allclose(*(call(sets[-1]).cdouble() for call in calls), 0.02, 0.02)
        return [[1.0] * rounds, [2.0] * rounds]

    monkeypatch.setattr(science_suite, "JAX_PRODUCTS", 1)
    monkeypatch.setattr(science_suite, "drawn", lambda *given: [*map(cut, drawn(*given))])
    monkeypatch.setattr("matrixcore._tools.bench.graphs.in_turns", in_turns)
    monkeypatch.setattr("matrixcore._tools.bench.graphs.set_count", lambda size: 2)
    monkeypatch.setattr("matrixcore._tools.bench.science_jobs._TURN_SECONDS", 1e-12)
    monkeypatch.setattr("matrixcore._cli._bench_run.uses_torch", lambda device: True)
    monkeypatch.setattr(_bench_science, "Worker", InProcess)
    monkeypatch.setenv("MATRIXCORE_DEVICE", "cpu")


def test_it_is_run_stored_and_shown(cli, small, tmp_path):
    pytest.importorskip("jax", reason="JAX is not installed")
    ran = cli(*SCIENCE, "--json", "--only", "attention,networks,jax")
    assert (ran.code, ran.json["failures"]) == (0, {})
    rows = ran.json["measurements"]
    assert [each["group"] for each in rows] == ["attention"] * 6 + ["networks"] * 12 + ["jax"]
    assert all(0 < each["error"] < 2**-8 for each in rows if each["dtype"] != "f64")
    (tmp_path / "run.json").write_text(ran.out)
    shown = cli("bench", "--show", str(tmp_path / "run.json"))
    assert "bqhd,bkhd->bhqk bf16" in shown.prose
    assert "attention 2.00 2.00 1.0 met networks 2.00 2.00 1.0 met jax" in shown.prose
    assert max(map(len, shown.out.splitlines())) <= 80


def test_the_classes_have_their_own_targets(cli, small):
    ran = cli(*SCIENCE, "--only", "c64,c128,via-i8")
    assert "c64 2.00 2.00 3.0 missed c128 2.00 2.00 0.95 met via-i8 2.00 2.00 1.3 met" in ran.prose


def test_the_via_jobs_are_timed_through_int8(cli, small, monkeypatch):
    def noted(*arguments, **options):
        asked.add(options["via"])
        return mc.einsum(*arguments, **options)

    asked = set()
    monkeypatch.setattr("matrixcore._tools.bench.science_jobs.einsum", noted)
    assert cli(*SCIENCE, "--only", "via-i8").code == 0
    assert asked == {"i8"}


def test_a_wrong_result_is_never_timed(cli, small, monkeypatch):
    def wrong_for_one(subscripts, *arrays, **options):
        return mc.einsum(subscripts, *arrays, alpha=1.01 if "g" in subscripts else 1, **options)

    monkeypatch.setattr("matrixcore._tools.bench.science_jobs.einsum", wrong_for_one)
    ran = cli(*SCIENCE, "--only", "attention")
    assert ran.code == 1
    assert "1.0 partial No result for attention bqghd,bkgd->bghqk" in ran.prose


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ((), "The science suite needs a GPU"),
        (("--only", "atention"), "'attention'"),
        (("--reproducible",), "Leave out --reproducible"),
    ],
)
def test_bad_arguments(cli, words, message):
    ran = cli(*SCIENCE, *words)
    assert ran.code == 2
    assert message in ran.err
