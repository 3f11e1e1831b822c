"""Hopper's kernel for quantised weights: its plans and machine code, and its results on a GPU."""

import re
from dataclasses import replace

import pytest

import matrixcore as mc
from matrixcore._api.plan import recipe_of
from matrixcore._gemm.quantized_format import WEIGHT_FORMATS
from matrixcore_backends.cuda import nvrtc
from tests.cuda.decoding_cases import (
    DECODERS,
    LAYERS,
    check_change_of_decoder,
    check_every_weight,
    check_order_of_k,
    is_own,
    taking,
)
from tests.forcing import forced, run_every_candidate


def plan(shape, weights="int4", **options):
    return mc.plan(mc.Op(shape, "bf16", weights=weights, **options), "H100")


@pytest.mark.parametrize("weights", WEIGHT_FORMATS)
@pytest.mark.parametrize("options", [{}, {"activation": "swiglu"}, {"groups": 8}], ids=str)
def test_a_small_batch_takes_one_launch(weights, options):
    planned = plan((40, 14336, 4096), weights, **options)
    assert is_own(recipe_of(planned))
    assert len(planned.steps) == 1


def test_k_is_shared_to_fill_the_chip_unless_the_call_is_reproducible():
    assert plan((40, 4096, 14336)).steps[0].blocks >= 128
    recipe = recipe_of(plan((1, 14336, 4096), reproducible=True))
    assert is_own(recipe)
    assert (recipe.split_k, recipe.stream_k) == (1, (0, 0))


def test_a_k_that_ends_inside_a_group_takes_another_kernel():
    assert not is_own(recipe_of(plan((40, 4096, 4544))))


def test_the_longest_k_has_a_plan():
    assert plan((1, 1, 2**30), "int8").steps


def _mainloops(assembly):
    """The instructions of each innermost loop that has a wgmma."""
    lines = [re.sub(r"/\*.*?\*/", "", each).strip() for each in assembly.splitlines()]
    for end, line in enumerate(lines):
        if (jump := re.search(r"BRA.*`\((\S+)\)", line)) and f"{jump[1]}:" in lines[:end]:
            body = [x for x in lines[lines.index(f"{jump[1]}:") : end + 1] if x.endswith(";")]
            if 0 < sum("HGMMA" in each for each in body) <= 16 and "gsb0, 0x0" not in "".join(body):
                yield body


def _registers(first, count):
    return set(range(int(first), int(first) + count))


def test_the_mainloops_are_short_and_leave_fragments_in_flight_alone():
    if lacking := nvrtc.missing("sm_90"):
        pytest.skip(lacking)
    loops = list(_mainloops(plan((40, 14336, 4096)).assembly))
    weights_per_thread = 128
    assert len(loops) == 4
    assert min(map(len, loops)) <= 2.25 * weights_per_thread
    assert max(map(len, loops)) <= 4 * weights_per_thread
    for body in loops:
        groups = [set()]  # the registers of A that each group in flight reads
        for line in body * 2:
            opcode, operands = re.fullmatch(r"(?:@\S+ )?(\S+) ?(.*);", line).groups()
            if opcode.startswith("HGMMA"):
                groups[-1] |= _registers(re.match(r"R\d+, R(\d+)", operands)[1], 4)
                groups += [set()] * ("gsb0" in operands)
            elif "DEPBAR" in opcode:
                assert "gsb0, 0x1" in operands
                del groups[:-2]
            elif written := re.match(r"R(\d+)", operands):
                count = 4 if ".128" in opcode else 2 if re.search(r"\.64|WIDE|CS2R", opcode) else 1
                assert not _registers(written[1], count) & set().union(*groups), line


@pytest.mark.parametrize("name", DECODERS)
def test_each_weight_is_what_dequantize_gives(hopper, name):
    check_every_weight(hopper, *DECODERS[name])


@pytest.mark.parametrize("name", ["int4", "mxfp4"])
def test_a_large_scale_changes_the_decoder(hopper, name):
    check_change_of_decoder(hopper, name)


@pytest.mark.parametrize("name", LAYERS)
def test_every_recipe(hopper, name):
    run_every_candidate(replace(LAYERS[name], device=hopper), is_own)


@pytest.mark.parametrize("tokens", [11, 40, 75, 90, 300])
@pytest.mark.parametrize("name", DECODERS)
def test_every_mainloop_at_every_width(hopper, name, tokens):
    dtype, weights = DECODERS[name]
    types = LAYERS["few"].types._replace(a=dtype, b=dtype)
    trial = replace(LAYERS["few"], device=hopper, types=types, weights=weights)
    run_every_candidate(replace(trial, shape=(tokens, 400, 1024)), is_own)


@pytest.mark.parametrize("activation", [None, "swiglu"])
def test_the_emulator_follows_its_order_of_k(hopper, activation):
    check_order_of_k(hopper, activation)


@pytest.mark.parametrize("name", ["few", "few-gated", "few-experts", "fp8-rows", "nvfp4-experts"])
def test_reproducible_calls_have_the_bits_of_the_dense_kernel(hopper, name):
    trial = replace(LAYERS[name], device=hopper, reproducible=True)
    with taking():
        found = trial.run()
    with forced(lambda recipes: next(x for x in recipes if not is_own(x))):
        assert trial.run().tobytes() == found.tobytes()
