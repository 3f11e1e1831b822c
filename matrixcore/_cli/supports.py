"""`matrixcore supports`."""

from dataclasses import replace
from typing import Annotated, Any

import typer

from matrixcore._api.supports import supports
from matrixcore._cli import _op_options
from matrixcore._cli._options import AccOption, DeviceOption, JsonFlag, TypeArgument, one_or_pair
from matrixcore._cli._output import device_json, print_json, say
from matrixcore._errors import InvalidValue
from matrixcore._gemm.ops import Op
from matrixcore._parsing import parse_shape


def command(
    dtype: TypeArgument,
    shape: Annotated[
        str | None, typer.Argument(help="A product, 4096x4096x1024, or an instruction, m16n8k16.")
    ] = None,
    device: DeviceOption = None,
    acc: AccOption = None,
    exact: Annotated[bool, typer.Option("--exact", help="The sizes name an instruction.")] = False,
    sparse: _op_options.SparseFlag = False,
    scale_a: _op_options.ScaleAOption = None,
    scale_b: _op_options.ScaleBOption = None,
    activation: _op_options.ActivationOption = None,
    weights: _op_options.WeightsOption = None,
    groups: _op_options.GroupsOption = None,
    via: _op_options.ViaOption = None,
    runnable: Annotated[
        bool, typer.Option("--runnable", help="Say yes only if mma has a kernel for it too.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Ask whether a matrix unit multiplies a type: exit code 0 for yes, 1 for no."""
    types = one_or_pair(dtype)
    options: dict[str, Any] = {"acc": acc, "sparse": sparse, "via": via}
    if all(each is None for each in (scale_a, scale_b, activation, weights, groups)):
        options["exact"] = exact or None
        answer = supports(types, shape, device=device, runnable=runnable, **options)
    else:
        sizes, names_instruction = parse_shape(shape or _op_options.DEFAULT_SHAPE)
        if exact or names_instruction:
            raise InvalidValue(
                "Scales, activations, weights and groups belong to a product, not to one "
                f"instruction. Give sizes, such as {_op_options.DEFAULT_SHAPE}, without --exact."
            )
        of_a, of_b = _op_options.scalings(scale_a, scale_b)
        options |= {"activation": activation, "weights": weights, "groups": groups}
        op = Op(sizes, types, scale_a=of_a, scale_b=of_b, **options)
        answer = supports(op, device=device, runnable=runnable)
        answer = answer if shape else replace(answer, utilization=None)
    on_unit = answer.status in ("native", "split")
    if as_json:
        facts = {
            "supported": on_unit,
            "status": answer.status,
            "reason": answer.reason,
            "device": device_json(answer.device),
            "instruction": answer.instruction and answer.instruction.name,
            "alternatives": answer.alternatives,
            "utilization": answer.utilization,
        }
        print_json(facts)
    else:
        # The word follows the exit code, for which the CPU reference does not count.
        say(f"{'yes' if on_unit else 'no'}: {answer.reason}.")
        if on_unit and answer.utilization is not None and answer.utilization < 1:
            say(f"{answer.utilization:.1%} of the unit's work is not padding.")
    raise typer.Exit(0 if on_unit else 1)
