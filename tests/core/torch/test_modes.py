"""Forward mode and tracers are refused. They would lose the product without a word."""

import pytest

import matrixcore as mc
from tests.core.torch.support import TRACERS, make_fx, needs_compiler, torch, whole

forward_ad = torch.autograd.forward_ad
PLAIN = whole(4, 4, grad=False)


def layer_with_weight(weight, **options):
    layer = mc.torch.Linear(4, 4, False, **options)
    return torch.func.functional_call(layer, {"weight": weight}, PLAIN)


CALLS = {
    "a": lambda dual: mc.mma(dual, PLAIN),
    "c": lambda dual: mc.mma(PLAIN, PLAIN, dual),
    "out": lambda dual: mc.mma(PLAIN, PLAIN, out=dual),
    "scale": lambda dual: mc.mma(PLAIN, PLAIN, scale_b=dual[:1]),
    "beside a gradient": lambda dual: mc.mma(dual, whole(4, 4)),
    "plan": lambda dual: mc.plan(mc.Op((4, 4, 4), "f32"))(PLAIN, dual),
    "conv2d": lambda dual: mc.conv2d(dual[None], PLAIN[None, None]),
    "quantize": lambda dual: mc.quantize(dual, "e4m3"),
    "layer": lambda dual: mc.torch.Linear(4, 4, compute_dtype="int8")(dual),
    "compiled": lambda dual: torch.compile(mc.mma, backend="aot_eager")(dual, PLAIN),
    "cached weight": lambda dual: layer_with_weight(dual, compute_dtype="bf16", cache_weights=True),
}


@pytest.fixture
def dual():
    with forward_ad.dual_level():
        yield forward_ad.make_dual(PLAIN.clone(), torch.ones(4, 4))


@pytest.mark.parametrize(
    "call",
    [pytest.param(x, id=n, marks=[needs_compiler] * (n == "compiled")) for n, x in CALLS.items()],
)
def test_a_tangent_is_refused(dual, call):
    with pytest.raises(mc.Unsupported, match=r"forward-mode tangent.*detach"):
        call(dual)


def test_tensors_without_a_tangent_are_multiplied_meanwhile(dual):
    assert torch.equal(mc.mma(dual.detach(), PLAIN), PLAIN @ PLAIN)
    with torch.inference_mode():
        assert torch.equal(mc.mma(PLAIN, PLAIN.clone()), PLAIN @ PLAIN)
    weight = whole(4, 4)
    mc.mma(PLAIN, weight).sum().backward()
    assert torch.equal(weight.grad, PLAIN.T @ torch.ones(4, 4))


def test_the_short_path_of_gpu_calls_does_not_take_a_dual_for_a_plain_tensor(dual):
    from matrixcore._arrays.torch_arrays import TorchLibrary

    library = TorchLibrary()
    with pytest.raises(mc.Unsupported):
        library.peek(dual)
    assert library.recogniser(PLAIN, PLAIN, None, None)(dual, PLAIN, None, None) is None


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("trace", TRACERS.values(), ids=list(TRACERS))
def test_a_tracer_that_would_record_only_an_empty_result_is_refused(trace):
    for function in (lambda x: mc.mma(x, PLAIN), mc.torch.Linear(4, 4)):
        with pytest.raises(mc.Unsupported, match=r"cannot see.*torch\.compile"):
            trace(function, PLAIN)


@needs_compiler
def test_the_operator_of_an_exported_model_can_be_traced():
    layer = mc.torch.Linear(4, 4)
    traced = make_fx(torch.export.export(layer, (PLAIN,)).module(), PLAIN)
    assert torch.equal(traced(PLAIN * 2), layer(PLAIN * 2))
