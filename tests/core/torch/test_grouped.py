"""Gradients and torch.compile for groups, gates and quantised weights, against PyTorch's own."""

from functools import partial
from itertools import pairwise
from unittest import mock

import pytest

import matrixcore as mc
from matrixcore._api.dispatch import Dispatcher
from tests.core.torch.support import (
    ACTIVATIONS,
    GATES,
    assert_same,
    error,
    needs_compiler,
    normal,
    torch,
    whole,
    with_gradients,
)

FORMATS = ("int4", "int8", "fp8", "mxfp4", "mxfp8", "nvfp4")
T, K, N, E = 11, 8, 6, 4
ENDS = torch.tensor([3, 3, 4, 9], dtype=torch.int32)  # one is empty, and two rows are past the last
double = partial(normal, dtype=torch.float64)


def by_loop(a, b, c=0, scale_a=1, scale_b=1, activation=None, alpha=1, beta=1):
    activate = (ACTIVATIONS | GATES)[activation]
    spans = list(pairwise([0, *ENDS.tolist()]))
    if b.ndim == 2:
        sums = torch.stack([a[:, start:end] @ b[start:end] for start, end in spans])
        return activate(alpha * scale_a * scale_b * sums + beta * c)
    every = activate(alpha * scale_a * scale_b * (a @ b) + beta * c)
    rows = [every[group, start:end] for group, (start, end) in enumerate(spans)]
    return torch.cat([*rows, torch.zeros_like(every[0, spans[-1][1] :])])


ROWS, SUMMED = [(T, K), (E, K, N)], [(5, T), (T, N)]


@pytest.mark.parametrize("activation", [None, "relu", "swiglu"])
@pytest.mark.parametrize(
    "shapes",
    [
        ROWS,
        [*ROWS, (N,), (), (1, N)],
        [*ROWS, (E, 1, N), (T, 1), (E, 1, N)],
        [*ROWS, (T, N), (E, T, 1), (E, 1, 1)],
        [*ROWS, (1, 1, N), (E, 1, 1), (1, 1, N)],
        SUMMED,
        [*SUMMED, (E, 1, N), (5, 1), (E, 1, N)],
    ],
    ids=str,
)
def test_every_tensor_of_a_grouped_product_gets_its_gradient(shapes, activation):
    if activation in GATES and shapes[:2] == SUMMED:
        activation = "silu"  # groups along K take no gate
    options = {"activation": activation, "alpha": 0.5, "beta": 2}

    def ours(a, b, c=None, scale_a=None, scale_b=None):
        return mc.grouped_mma(a, b, ENDS, c, scale_a=scale_a, scale_b=scale_b, **options)

    tensors = [double(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    wanted = with_gradients(partial(by_loop, **options), *tensors)
    torch.testing.assert_close(with_gradients(ours, *tensors), wanted, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("shapes", [[*ROWS, (E, 1, N)], SUMMED], ids=["rows", "summed"])
def test_second_derivatives_of_a_grouped_product(shapes):
    tensors = [double(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    activation = "gelu" if shapes == SUMMED else "geglu"
    assert torch.autograd.gradgradcheck(
        lambda a, b, c=None: mc.grouped_mma(a, b, ENDS, c, activation=activation),
        tensors,
        fast_mode=True,
    )


@pytest.mark.parametrize("dtype", ["bf16", "f16"])
def test_an_experts_gradient_has_its_parameters_type_and_order(products, dtype):
    x, weights = whole(T, K), whole(E, N, K, seed=1)
    found = with_gradients(lambda x, w: mc.grouped_mma(x, w.mT, ENDS, dtype=dtype), x, weights)
    assert_same(found, with_gradients(lambda x, w: by_loop(x, w.mT), x, weights))
    assert found[2].is_contiguous()
    assert [op.groups for _, op in products] == [E] * 3


@pytest.mark.skipif(not hasattr(torch.nn.functional, "grouped_mm"), reason="needs PyTorch 2.10")
def test_it_agrees_with_pytorchs_grouped_product():
    ends = torch.tensor([8, 8, 24, 32], dtype=torch.int32)
    tensors = whole(32, 16, dtype=torch.bfloat16), whole(4, 8, 16, seed=1, dtype=torch.bfloat16)
    assert_same(
        with_gradients(lambda x, w: mc.grouped_mma(x, w.mT, ends, out_dtype="bf16"), *tensors),
        with_gradients(lambda x, w: torch.nn.functional.grouped_mm(x, w.mT, offs=ends), *tensors),
    )


@pytest.mark.parametrize("gate", GATES)
@pytest.mark.parametrize("shape", [(K,), (3, K), (2, 3, K)])
def test_gates(gate, shape):
    tensors = double(*shape), double(K, N, seed=1), double(N, seed=2), double(1, N, seed=3)
    found = with_gradients(lambda a, b, c, s: mc.mma(a, b, c, scale_b=s, activation=gate), *tensors)
    wanted = with_gradients(lambda a, b, c, s: GATES[gate](s[0] * (a @ b) + c), *tensors)
    torch.testing.assert_close(found, wanted, rtol=1e-12, atol=1e-12)


QUANTIZED_CALLS = {
    "a layer": ((40, 64), (2, 3, 64), lambda x, q: (x, q.mT)),
    "a vector": ((40, 64), (64,), lambda x, q: (x, q.mT)),
    "along its rows": ((40, 64), (3, 40), lambda x, q: (x, q)),
    "on the left": ((40, 64), (64, 4), lambda x, q: (q, x)),
    "a stack": ((2, 40, 64), (2, 3, 64), lambda x, q: (x, q.mT)),
    "a stack that shares its input": ((2, 40, 64), (3, 64), lambda x, q: (x, q.mT)),
}


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("case", QUANTIZED_CALLS)
def test_gradients_pass_quantised_weights_as_they_do_their_values(case, format):
    weights, shape, operands = QUANTIZED_CALLS[case]
    floats = normal(*weights, grad=False).clamp(-5, 5)
    # nvfp4's tensor scale is then a power of two, and gives the same on the sums as on the weights.
    floats[..., 0, 0] = 6 * 448 / 512
    q = mc.Quantized.from_float(floats, format)

    def ours(x, c):
        return mc.mma(*operands(x, q), c, dtype="bf16")

    def theirs(x, c):
        return torch.matmul(*operands(x, q.dequantize("bf16").float())) + c

    tensors = whole(*shape), whole(1)
    assert max(map(error, with_gradients(ours, *tensors), with_gradients(theirs, *tensors))) < 1e-6


def test_gradients_pass_quantised_experts():
    q = mc.Quantized.from_float(normal(E, N, K, grad=False), "int4")
    tensors = whole(T, K), whole(E, 1, N, seed=1)
    found = with_gradients(lambda x, c: mc.grouped_mma(x, q.mT, ENDS, c, dtype="f16"), *tensors)
    wanted = with_gradients(lambda x, c: by_loop(x, q.dequantize("f16").float().mT, c), *tensors)
    assert max(map(error, found, wanted)) < 1e-6


def test_a_grouped_backward_pass_reads_no_offsets_on_the_host(gpu, monkeypatch):
    tensors = [whole(*x, dtype=torch.bfloat16) for x in [*ROWS, (E, 1, N), (E, 1, N)]]
    for name in ("item", "tolist", "numpy", "cpu", "__bool__", "__int__", "__index__", "nonzero"):
        monkeypatch.setattr(torch.Tensor, name, None)
    with_gradients(lambda a, b, c, s: mc.grouped_mma(a, b, ENDS, c, scale_b=s), *tensors)
    assert (len(gpu.launches), gpu.waits) == (6, [])


@torch.no_grad()
def test_the_short_path_tells_weights_and_offsets_apart(gpu):
    """All these stacks have the same bytes, and all these offsets the same shape."""

    def check(seed):
        a, w = whole(T, 32, seed=seed, dtype=torch.float16), normal(E, 32, 32, seed=seed)
        stacks = [mc.Quantized.from_float(w, name) for name in ("int8", "fp8")]
        ends = ENDS - seed
        for b in (*stacks, *(each.mT for each in stacks)):
            for offsets in (ends, ends.long(), ends.repeat_interleave(2)[::2]):
                decoded = b.dequantize("f16")
                wanted = mc.grouped_mma(a, decoded, ends.clone())
                assert torch.equal(mc.grouped_mma(a, b, offsets), wanted)

    check(0), check(1)  # an array's class is known from its second call
    with mock.patch.object(Dispatcher, "_run_first", side_effect=AssertionError):
        check(2)


@needs_compiler
@pytest.mark.parametrize("dynamic", [False, True])
def test_they_compile_whole_and_follow_new_offsets(dynamic):
    q, stack = (
        mc.Quantized.from_float(normal(*shape, grad=False), "int4")
        for shape in [(2 * K, K), (E, K, N // 2)]
    )

    def function(x, w, c, ends):
        x = mc.mma(x, q.T, dtype="bf16", activation="geglu")
        y = mc.grouped_mma(x, w.mT, ends, c, dtype="bf16", activation="swiglu")
        y = mc.grouped_mma(y, stack.mT, ends, dtype="f16")
        return mc.grouped_mma(x.T, y, ends)

    torch.compiler.reset()
    compiled = torch.compile(function, fullgraph=True, backend="aot_eager", dynamic=dynamic)
    for at, ends in enumerate([ENDS, ENDS + 2]):
        tensors = normal(T, K), normal(E, N, K, seed=1), normal(E, 1, N, seed=2), ends
        with torch.compiler.set_stance("fail_on_recompile" if at else "default"):
            found = with_gradients(compiled, *tensors)
        assert_same(found, with_gradients(function, *tensors))


@needs_compiler
def test_the_operator_takes_the_options_that_release_1_exported():
    import matrixcore.torch._compiled  # noqa: F401 (it defines the operator)

    a, text = whole(4, 4), '["bf16",null,"f32","relu",null,null,false,false,null,null,null,false]'
    found = with_gradients(lambda a: torch.ops.matrixcore.mma(a, a, *[None] * 4, text, 2, 1), a)
    assert_same(found, with_gradients(lambda a: (2 * a @ a).relu(), a))
