"""The short cuts that make a new size cheap change no decision."""

import gc
import pickle
import random
from dataclasses import replace

import pytest

import matrixcore as mc
from matrixcore._dtypes import DType
from matrixcore._gemm.lower import problem_of
from matrixcore._gemm.preparation import prepare
from matrixcore._planner import offers, search
from matrixcore._planner.cost import estimate
from matrixcore._util import round_up
from matrixcore_backends.cuda.hopper import search as hopper

H100 = mc.device("H100")
FEATURES = [
    {},
    {},
    {"out_dtype": "bf16"},
    {"layout": ("row", "row")},
    {"activation": "gelu", "scale_a": "row", "scale_b": "column"},
    {"scale_a": (1, 128), "scale_b": (128, 128)},
    {"sparse": True},
    {"batch": 48},
]


def ops(dtype, count):
    draw = random.Random(dtype)
    for _ in range(count):
        m, n = (int(2 ** draw.uniform(0, 14)) for _ in range(2))
        k = 16 * int(2 ** draw.uniform(5, 10))
        yield mc.Op((m, n, k), dtype, **{"layout": ("row", "col"), **draw.choice(FEATURES)})


@pytest.mark.parametrize("dtype", ["bf16", "f16", "i8", "tf32"])
def test_the_families_that_are_not_asked_would_have_lost(dtype):
    skipped = 0
    for op in ops(dtype, 60):
        if dtype == "tf32" and (op.sparse or isinstance(op.scale_a, tuple)):
            continue  # no kernel takes these
        problem = problem_of(op, H100)
        decision = search.decide(H100, problem, None, False)
        everything = search._priced(H100, problem, offers.assess(H100, problem)[1])
        assert set(decision.candidates) >= set(everything), op
        assert decision.recipe == everything[0].recipe, op
        skipped += len(decision.priced) < len(everything)
    assert skipped > 10


def layer_problems(count):
    """With every kind of `c` and `out` whose store might depend on M."""
    draw = random.Random(0)
    for op in ops("bf16", count):
        dtype, out_dtype = draw.choice(["bf16", "e4m3"]), draw.choice(["bf16", "f32", "e4m3"])
        problem = problem_of(replace(op, dtype=dtype, acc=None, out_dtype=out_dtype), H100)
        by_rows = replace(problem.out, buffer="c")
        by_columns = replace(by_rows, row_stride=1, column_stride=round_up(problem.m, 8))
        addends = [by_rows, by_columns, replace(by_rows, row_stride=0)]
        addends += [replace(each, dtype=DType.F64) for each in addends]
        yield replace(problem, c=draw.choice([None, draw.choice(addends)]))


def wgmma_pick(problem):
    return search.on_offer(H100, problem, "wgmma", False, 1)[0]


def test_sizes_that_share_a_search_get_the_pick_of_their_own_or_as_good(monkeypatch):
    problems = list(layer_problems(400))
    assert sum(map(hopper._is_layer, problems)) > 150
    shared = list(map(wgmma_pick, problems))
    monkeypatch.setattr(hopper, "_is_layer", lambda problem: False)
    for problem, recipe in zip(problems, shared, strict=True):
        own = wgmma_pick(problem)
        assert recipe == own or (problem.m > 128 and problem.m % 8), problem
        ours, least = (estimate(H100, problem, each).seconds for each in (recipe, own))
        assert ours < 1.005 * least, problem


def test_a_shared_pick_does_not_depend_on_the_order_of_calls():
    shapes = [(m, 4096, 1024) for m in range(120, 330)]
    problems = [problem_of(mc.Op(x, "bf16", layout=("row", "col")), H100) for x in shapes]
    picks = []
    for order in (problems, problems[::-1]):
        hopper._layer.cache_clear()
        hopper._pick.cache_clear()
        picks.append({problem.m: wgmma_pick(problem) for problem in order})
        assert hopper._pick.cache_info().misses == 9 + (336 - 128) // 8
    assert picks[0] == picks[1]


def test_remembered_picks_keep_no_search_alive():
    hopper._layer.cache_clear()
    for k in range(1024, 1064, 8):
        wgmma_pick(problem_of(mc.Op((64, 4096, k), "bf16", layout=("row", "col")), H100))
    assert hopper._layer.cache_info().currsize == 5
    hopper._layer.cache_clear()
    gc.collect()
    assert hopper._pick.cache_info().currsize >= 5
    assert not any(type(each) is hopper._Search for each in gc.get_objects())


def test_with_a_short_k_every_family_is_weighed():
    decision = search.decide(H100, problem_of(mc.Op((16, 16, 16), "bf16"), H100), None, False)
    assert decision.recipe.kernel == "tiny"


def test_a_problems_hash_stays_out_of_its_pickles_and_copies():
    problem = problem_of(mc.Op((7, 8, 9), "bf16"), H100)
    before = pickle.dumps(problem)
    assert hash(problem) == hash(pickle.loads(before)) == hash(problem.transposed().transposed())
    assert hash(problem) != hash(problem.transposed())
    assert pickle.dumps(problem) == before


def test_recipes_share_a_preparation_only_if_they_prepare_alike():
    problem = problem_of(mc.Op((300, 512, 1024), "bf16", layout=("row", "col")), H100)
    recipe = search.decide(H100, problem, None, False).recipe
    assert prepare(problem, recipe) is prepare(problem, replace(recipe, split_k=7))
    assert not prepare(problem, recipe).before
    assert prepare(problem, replace(recipe, a=replace(recipe.a, preparation="repack"))).before
