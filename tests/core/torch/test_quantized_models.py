"""`convert(weights=)`, `QuantizedLinear` and `Experts`."""

import copy
import gc
import io
import pickle
import weakref
from functools import partial

import pytest

import matrixcore as mc
from tests.core.torch.support import (
    assert_same,
    error,
    needs_compiler,
    normal,
    torch,
    with_gradients,
)
from tests.core.torch.test_grouped import FORMATS
from tests.core.torch.test_layers import Conv1D, outputs
from tests.core.torch.test_shortcuts import no_shortcuts, only_shortcuts

nn = torch.nn
from matrixcore.torch import Experts, QuantizedLinear, convert  # noqa: E402 (it needs PyTorch)

SIZES = {"vocab_size": 48, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
SIZES |= {"num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 16}
SIZES |= {"num_local_experts": 4, "num_experts_per_tok": 2}
TOKENS = torch.arange(14).view(2, 7)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def mlp(dtype=torch.bfloat16):
    return nn.Sequential(nn.Linear(64, 48), nn.ReLU(), Conv1D(40, 48)).to(dtype)


def quantized_mlp(format="int4", **options):
    model = mlp()
    convert(model, weights=format, **options)
    return model


def tokens(grad=False):
    return normal(2, 3, 64, dtype=torch.bfloat16, grad=grad)


def language_model(kind):
    transformers = pytest.importorskip("transformers", reason="transformers is not installed")
    config = transformers.AutoConfig.for_model(kind, **SIZES, experts_implementation="eager")
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def experts_of(kind):
    experts = language_model(kind).model.layers[0].mlp.experts
    for each in experts.parameters():
        nn.init.normal_(each, std=0.8)  # so that gpt-oss's clamps have work to do
    return experts


def routed(experts, x, shares, *_):
    return experts(x, torch.tensor([[0, 3], [3, 1], [0, 1], [3, 0], [1, 0]]), shares)


@pytest.mark.parametrize("format", FORMATS)
def test_a_converted_model_is_the_float_model_of_its_decoded_weights(format):
    model = mlp()
    # nvfp4's tensor scale is then a power of two, and gives the same on the sums as on the weights.
    for layer in model[::2]:
        layer.weight.data.clamp_(-0.3, 0.3)[0, 0] = 6 * 448 / 2**13
    twin = copy.deepcopy(model)
    report = convert(model, weights=format)
    assert report.replaced == {"0": "Linear", "2": "Conv1D"}
    for ours, floats in ((model[0], twin[0].weight), (model[2], twin[2].weight.T)):
        assert type(ours) is QuantizedLinear
        assert (ours.out_features, ours.in_features) == ours.weight.shape == floats.shape
        floats.data.copy_(mc.Quantized.from_float(floats, format).dequantize("bf16"))
    convert(twin.requires_grad_(False))
    for layer in twin[::2]:
        layer.bias.requires_grad_()
    assert_same(outputs(model, tokens(True)), outputs(twin, tokens(True)))


def test_an_adapter_learns_through_a_quantised_layer():
    adapter, frozen, x = nn.Linear(64, 64, False), mlp().float(), tokens().float()
    convert(frozen.requires_grad_(False), "bf16", weights="int4")
    wanted, optimizer, losses = frozen(x), torch.optim.Adam(adapter.parameters(), 0.01), []
    for _ in range(40):
        loss = (frozen(adapter(x)) - wanted).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0] / 10


def test_the_float_weights_are_freed_and_the_report_says_so():
    model = nn.Sequential(nn.Embedding(64, 256), nn.Linear(256, 256, False), nn.Linear(256, 64))
    model[2].weight = model[0].weight
    weight = weakref.ref(model[1].weight)
    report = convert(model, "bf16", weights="int4")
    gc.collect()
    assert weight() is None
    assert type(model[2]) is nn.Linear
    assert report.bytes_after == 4 * 64 * 257 + model[1].weight.quantized.nbytes
    assert str(report).splitlines() == [
        "Converted 1 of 2 linear layers to int4 weights, multiplied in bf16",
        "  replaced  1: Linear",
        "  skipped   2: its weight is tied to a module that needs floats",
        "  covered   79.9% of 81,984 parameters",
        "  left      0.weight",
        f"  memory    327.9 kB to {report.bytes_after / 1e3:.4g} kB",
    ]
    assert model(torch.arange(3)).dtype == torch.float32
    again = convert(model, "f16")
    assert again.skipped == {"1": "its weights are quantised already"}
    assert again.total == report.total


def test_layers_that_shared_a_weight_share_its_codes():
    model = nn.Sequential(nn.Linear(32, 32), nn.Linear(32, 32)).half()
    model[1].weight = model[0].weight
    assert convert(model, weights="int8").total == 32 * 34
    twin = copy.deepcopy(model.bfloat16())
    assert twin[0].weight is twin[1].weight


def test_group_symmetric_and_reproducible_reach_the_layers(products):
    model = quantized_mlp(group=32, symmetric=False, reproducible=True)
    assert model.state_dict()["0.weight.zero"].shape == (48, 2)
    outputs(model, tokens(True))
    assert [(op.weights, op.reproducible) for _, op in products] == [("int4", True)] * 4


def test_a_state_dict_goes_through_safetensors_and_loads_in_place():
    safetensors = pytest.importorskip("safetensors.torch", reason="safetensors is not installed")
    model, other = quantized_mlp(), quantized_mlp()
    stored, address = safetensors.save(model.state_dict()), other[0].weight.packed.data_ptr()
    other.load_state_dict(safetensors.load(stored))
    assert torch.equal(other(tokens()), model(tokens()))
    assert other[0].weight.packed.data_ptr() == address


def test_a_model_with_no_memory_is_converted_and_then_loaded():
    model = quantized_mlp(group=32, symmetric=False)
    empty = mlp().to("meta")
    convert(empty, weights="int4")
    empty.load_state_dict(model.state_dict(), assign=True)
    assert torch.equal(empty(tokens()), model(tokens()))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda _: mlp().state_dict(), r"(?s)Missing.*0\.weight\.codes.*Unexpected.*0\.weight"),
        (lambda x: {k: v for k, v in x.items() if k != "0.weight.scale"}, r"0\.weight: .*scale"),
        (lambda x: {k.translate({48: 50, 50: 48}): v for k, v in x.items()}, r"not \(48, 64\)"),
    ],
)
def test_a_state_dict_that_does_not_fit_is_refused_by_name(change, message):
    model = quantized_mlp()
    before = model[0].weight.dequantize()
    with pytest.raises(RuntimeError, match=message):
        model.load_state_dict(change(model.state_dict()))
    assert torch.equal(model[0].weight.dequantize(), before)


def saved_and_loaded(model):
    file = io.BytesIO()
    torch.save(model, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


COPIES = [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x)), saved_and_loaded]


@pytest.mark.parametrize("copied", COPIES)
def test_copies(copied):
    model = quantized_mlp("nvfp4")
    twin = copied(model)
    assert torch.equal(twin(tokens()), model(tokens()))
    assert twin[0].weight.packed.data_ptr() != model[0].weight.packed.data_ptr()


@pytest.mark.parametrize(
    "cast", [nn.Module.half, lambda x: x.to(torch.float16), lambda x: x.type(torch.float16)]
)
def test_a_cast_leaves_the_codes_and_scales(cast):
    model = quantized_mlp()
    before = model[0].weight.dequantize()
    assert cast(model)[0].weight.dtype == model[0].bias.dtype == torch.float16
    assert torch.equal(model[0].weight.dequantize(), before)
    assert model(tokens().half()).dtype == torch.float16
    with pytest.raises(TypeError, match="set the layer's compute_dtype"):
        model.float()(tokens().float())
    assert model.to("meta")[0].weight.device.type == "meta"


@needs_compiler
def test_it_compiles_whole_and_exports():
    model, x = quantized_mlp("mxfp4"), tokens(True)
    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager", dynamic=True)
    assert_same(outputs(compiled, x), outputs(model, x))
    assert torch.equal(torch.export.export(model, (x,)).module()(x), model(x))


def test_a_repeated_call_takes_a_shortcut(gpu):
    outputs(quantized_mlp(), tokens(True))
    model = quantized_mlp()
    with no_shortcuts():
        wanted = outputs(model, tokens(True))
    with only_shortcuts():
        assert_same(outputs(model, tokens(True)), wanted)


def with_a_nan():
    model = mlp()
    model[2].weight.data[3, 4] = torch.nan
    return model


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (lambda: mlp(torch.float32), {"weights": "int4"}, "0 holds torch.float32. Pass dtype="),
        (mlp, {"weights": "int4", "dtype": "fp8"}, "bf16 or f16, not to fp8"),
        (mlp, {"weights": "int3"}, "Unknown weight format"),
        (mlp, {"weights": "int4", "group": 24}, "Cannot quantise 0"),
        (mlp, {"group": 32}, "Pass weights= too"),
        (mlp, {"experts": "no"}, "not a truth value"),
        (with_a_nan, {"weights": "int8"}, "Cannot quantise 2"),
    ],
)
def test_a_failed_conversion_changes_nothing(make, options, message):
    model = make()
    with pytest.raises(mc.MatrixCoreError, match=message):
        convert(model, **options)
    assert [type(each) for each in model[::2]] == [nn.Linear, Conv1D]


def test_a_device_that_lacks_the_type_is_refused():
    with mc.use("T4"), pytest.raises(mc.Unsupported, match="bf16"):
        convert(mlp(), weights="int4")
    experts = experts_of("mixtral")
    with mc.use("emulated:T4"), pytest.raises(mc.Unsupported, match="groups"):
        convert(experts, "f32", experts=True)
    assert not isinstance(experts, Experts)


@pytest.mark.parametrize("device", ["emulated:H100", "emulated:T4", "emulated:MI300X"])
def test_both_passes_of_quantised_experts_have_kernels(device):
    experts, given = experts_of("gpt_oss"), [normal(5, 32), normal(5, 2)]
    convert(experts, "f16", weights="mxfp4")
    both_passes = partial(with_gradients, partial(routed, experts), *given, *experts.parameters())
    with mc.use(device):
        found = both_passes()
    assert max(map(error, found, both_passes())) < 2**-10


def q(*shape):
    return mc.Quantized.from_float(torch.ones(shape), "int8")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: QuantizedLinear(torch.ones(4, 4)), "must be a Quantized"),
        (lambda: QuantizedLinear(q(4, 8).T), "with no `.T`"),
        (lambda: QuantizedLinear(q(4, 8), torch.ones(8)), "tensor of 4 values"),
        (lambda: QuantizedLinear(q(4, 8))(torch.ones(4).half()), "takes 8 features"),
        (lambda: Experts.adopt(nn.Linear(4, 4)), "not a module of stacked experts"),
        (lambda: Experts.adopt(experts_of("gpt_oss"), q(4, 32, 64)), r"has \(4, 64, 32\)"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(mc.MatrixCoreError, match=message):
        call()


@pytest.mark.parametrize("kind", ["mixtral", "gpt_oss"])
def test_float_experts_and_their_gradients_are_transformers_own(products, kind):
    theirs = experts_of(kind).double()
    ours, given = copy.deepcopy(theirs), [normal(5, n, dtype=torch.float64) for n in (32, 2)]
    assert not convert(ours).replaced
    assert str(convert(ours, experts=True)).startswith("Converted 1 of 1 linear layers and stacks")
    assert isinstance(ours, type(theirs))
    found, wanted = (
        with_gradients(lambda *x, each=each: routed(each, *x), *given, *each.parameters())
        for each in (ours, theirs)
    )
    torch.testing.assert_close(found, wanted)
    products.clear()
    with torch.no_grad():
        torch.testing.assert_close(routed(ours, *given), wanted[0])
    assert [op.activation for _, op in products] == ["swiglu" if kind == "mixtral" else None, None]


@pytest.mark.parametrize("kind", ["mixtral", "gpt_oss"])
@pytest.mark.parametrize("format", ["int4", "mxfp4"])
def test_quantised_experts_are_the_float_experts_of_their_decoded_weights(kind, format):
    theirs = experts_of(kind)
    ours, given = copy.deepcopy(theirs), [normal(5, 32), normal(5, 2)]
    convert(ours, "f16", weights=format)
    for name in ("gate_up_proj", "down_proj"):
        decoded = getattr(ours, name).dequantize()
        getattr(theirs, name).data = decoded.mT if kind == "gpt_oss" else decoded
    found, wanted = (
        with_gradients(lambda *x, each=each: routed(each, *x), *given) for each in (ours, theirs)
    )
    assert max(map(error, found, wanted)) < 2**-8  # a few roundings to f16, on both sides of a gate
    for copied in COPIES:
        assert torch.equal(routed(copied(ours), *given), routed(ours, *given))


@pytest.mark.parametrize(
    "options", [{"weights": "int4"}, {"dtype": "fp8"}, {"dtype": "int8", "cache_weights": True}]
)
@torch.no_grad()
def test_experts_take_shortcuts_that_follow_the_routing(gpu, options):
    theirs = experts_of("mixtral").bfloat16().requires_grad_(False)
    ours = copy.deepcopy(theirs)
    convert(ours, experts=True, **options)
    x, shares = normal(5, 32, dtype=torch.bfloat16), normal(5, 2, dtype=torch.bfloat16)
    routed(ours, x, shares)
    chosen = torch.tensor([[2, 1], [2, 4], [4, 4], [0, 2], [3, 2]])  # 4 means "skip"
    with no_shortcuts():
        wanted = ours(x, chosen, shares)
    with only_shortcuts():
        assert torch.equal(ours(x, chosen, shares), wanted)
    assert error(wanted, theirs(x, chosen, shares)) < 0.25
    assert not wanted[2].any()


@pytest.mark.parametrize("kind", ["mixtral", "gpt_oss"])
def test_a_whole_model_generates_saves_and_compiles(kind, tmp_path):
    model = language_model(kind).bfloat16().requires_grad_(False)
    wanted = model(TOKENS).logits
    report = convert(model, weights="int8")
    assert report.replaced["model.layers.0.mlp.experts"].endswith("Experts")
    assert not any(name.endswith("_proj") for name in report.left)
    found = model(TOKENS).logits
    assert 0 < error(found, wanted) < 0.05
    assert model.generate(TOKENS, min_new_tokens=2, max_new_tokens=2).shape == (2, 9)
    model.save_pretrained(tmp_path)
    from safetensors.torch import load_file

    model.load_state_dict(load_file(tmp_path / "model.safetensors"))
    assert torch.equal(model(TOKENS).logits, found)
    if torch.__version__ >= (2, 6):
        torch.compiler.reset()
        compiled = torch.compile(model.model.layers[0].mlp, fullgraph=True, backend="aot_eager")
        x = normal(2, 3, 32, dtype=torch.bfloat16)
        found, wanted = (
            with_gradients(lambda x, each=each: each(x)[0], x)
            for each in (compiled, model.model.layers[0].mlp)
        )
        assert_same(found, wanted)


def test_quantised_weights_cannot_be_reset():
    layer = mc.torch.QuantizedLinear(mc.Quantized.from_float(torch.ones(2, 64), "int8"))
    with pytest.raises(TypeError, match="Reset the model before converting it"):
        layer.reset_parameters()
