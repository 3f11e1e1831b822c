"""When the direct kernel is on offer, and what it saves."""

import pytest

import matrixcore as mc
from matrixcore._api.plan import recipe_of
from matrixcore._planner import search
from matrixcore._table.devices import architecture_of


def kernels_offered(op, device="H100", **options):
    return {each.recipe.kernel for each in mc.plan(op, device, **options)._decision.candidates}


@pytest.mark.parametrize("dtype", ["f32", "f64", "f16", "bf16"])
@pytest.mark.parametrize("layout", [("row", "row"), ("col", "col")])
def test_a_small_unaligned_product_is_one_launch(dtype, layout):
    plan = mc.plan(mc.Op((101, 53, 37), dtype, layout=layout), "H100")
    assert (len(plan.steps), plan.workspace_bytes) == (1, 0)
    assert "fallback" not in str(plan)


@pytest.mark.parametrize(
    ("shape", "kind"),
    [((64, 64, 1_000_000), "widened"), ((8192, 1, 8192), "widened"), ((3072,) * 3, "split")],
)
def test_thin_f32_is_widened_and_large_f32_split(shape, kind):
    assert recipe_of(mc.plan(mc.Op(shape, "f32"), "H100")).route.kind == kind


@pytest.mark.parametrize("dtype", ["f64", "c128"])
@pytest.mark.parametrize("shape", [(5000, 3100, 6000), (3301, 4507, 5003)])
def test_large_f64_takes_the_portable_kernel_aligned_or_not(dtype, shape):
    assert kernels_offered(mc.Op(shape, dtype)) == {"portable"}


def test_f32_is_widened_only_where_f64_is_fast():
    op = mc.Op((33, 35, 37), "f32")
    having = [x for x in ("T4", "A100", "RTX 4090", "B200") if "direct" in kernels_offered(op, x)]
    assert having == ["A100"]


@pytest.mark.parametrize("device", ["A100", "H100"])
def test_a_reproducible_product_never_takes_it(device):
    assert "direct" not in kernels_offered(mc.Op((33, 35, 37), "f32", reproducible=True), device)


@pytest.mark.parametrize("pin", ["wgmma", "wmma", "mma.m16n8k16.f32.f16.f16"])
def test_a_pinned_instruction_is_not_replaced(pin):
    assert "direct" not in kernels_offered(mc.Op((33, 35, 37), "f32"), instruction=pin)


@pytest.mark.parametrize("device", ["T4", "A100", "RTX 4090", "H100", "gfx1100"])
@pytest.mark.parametrize("dtype", ["f32", "f16"])
@pytest.mark.parametrize("shape", [(3, 5, 7), (301, 299, 903), (4001, 4003, 9)])
def test_every_launch_fits_in_shared_memory(device, dtype, shape):
    decision = mc.plan(mc.Op(shape, dtype), device)._decision
    room = architecture_of(decision.device).shared_bytes
    for recipe, _ in decision.candidates:
        steps = search.with_recipe(decision, recipe).schedule.steps
        assert max(step.shared_bytes for step in steps) <= room, recipe


@pytest.mark.parametrize(
    ("card", "kind"),
    [("A100", "widened"), ("H200", "widened"), ("H20", "split"), ("H800", "split")],
)
def test_f32_is_not_widened_where_f64_is_cut_down(card, kind):
    assert recipe_of(mc.plan(mc.Op((16, 4096, 4096), "f32"), card)).route.kind == kind
