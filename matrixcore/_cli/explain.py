"""`matrixcore explain`."""

from typing import Annotated, Any

import typer

from matrixcore._api.plan import Plan, plan
from matrixcore._cli import _op_options
from matrixcore._cli._options import AccOption, DeviceOption, JsonFlag, TypeArgument, one_or_pair
from matrixcore._cli._output import device_json, print_json, say
from matrixcore._gemm.epilogue import parse_activation
from matrixcore._gemm.ops import Op
from matrixcore._gemm.quantized_format import parse_weight_format


def _facts(planned: Plan) -> dict[str, Any]:
    return {
        "op": vars(planned.op),
        "device": device_json(planned.device),
        "instruction": planned.instruction and planned.instruction.name,
        "steps": [str(step) for step in planned.steps],
        "workspace_bytes": planned.workspace_bytes,
    }


def command(
    dtype: TypeArgument,
    shape: Annotated[str, typer.Argument(help="M, N and K.")] = _op_options.DEFAULT_SHAPE,
    device: DeviceOption = None,
    acc: AccOption = None,
    out_dtype: Annotated[str | None, typer.Option(help="The result's type.")] = None,
    batch: Annotated[int, typer.Option(help="The number of products.")] = 1,
    layout: Annotated[str, typer.Option(help="row or col, for A and for B.")] = "row,row",
    sparse: _op_options.SparseFlag = False,
    scale_a: _op_options.ScaleAOption = None,
    scale_b: _op_options.ScaleBOption = None,
    activation: _op_options.ActivationOption = None,
    weights: _op_options.WeightsOption = None,
    groups: _op_options.GroupsOption = None,
    via: _op_options.ViaOption = None,
    instruction: Annotated[str | None, typer.Option(help="Pin a family or a full name.")] = None,
    reproducible: Annotated[bool, typer.Option("--reproducible", help="As in mma.")] = False,
    fast_accum: Annotated[bool, typer.Option("--fast-accum", help="As in mma.")] = False,
    fallback: Annotated[bool, typer.Option("--fallback", help="As in mma.")] = False,
    opcodes: Annotated[
        bool, typer.Option("--opcodes", help="Compile, and count the matrix opcodes.")
    ] = False,
    source: Annotated[bool, typer.Option("--source", help="Print the kernels' source.")] = False,
    assembly: Annotated[bool, typer.Option("--assembly", help="Print the machine code.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Show what a product would run, and why. The device need not be present."""
    orders: Any = one_or_pair(layout)
    of_a, of_b = _op_options.scalings(scale_a, scale_b)
    op = Op(
        shape,
        one_or_pair(dtype),
        acc=acc,
        out_dtype=out_dtype,
        batch=batch,
        layout=orders,
        sparse=sparse,
        scale_a=of_a,
        scale_b=of_b,
        activation=parse_activation(activation),
        reproducible=reproducible,
        fast_accum=fast_accum,
        weights=None if weights is None else parse_weight_format(weights),
        groups=groups,
        via=via,
    )
    planned = plan(op, device, instruction=instruction, fallback=fallback)
    wanted = {"opcodes": opcodes, "source": source, "assembly": assembly}
    extras = {name: getattr(planned, name) for name, is_wanted in wanted.items() if is_wanted}
    if as_json:
        print_json(_facts(planned) | extras)
        return
    # Code is printed alone, so that it can be sent to a file.
    if opcodes or not extras:
        say(str(planned))
    if opcodes:
        counts = ", ".join(f"{count} {name}" for name, count in extras.pop("opcodes").items())
        say(f"  opcodes    {counts or 'no matrix opcode'}")
    for name, code in extras.items():
        say(code or f"// This plan runs no kernel, so it has no {name}.")
