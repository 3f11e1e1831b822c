"""`matrixcore precompile`."""

import re
from typing import Annotated

import typer

from matrixcore._api.precompile import precompile
from matrixcore._cli._op_options import SparseFlag, ViaOption
from matrixcore._cli._options import AccOption, DeviceOption, JsonFlag, one_or_pair
from matrixcore._cli._output import (
    device_json,
    print_json,
    print_paragraph,
    say,
)
from matrixcore._errors import InvalidValue, shown
from matrixcore._gemm.ops import parse_layout
from matrixcore._gemm.quantized_format import parse_weight_format


def _widths(text: str) -> list[int]:
    words = text.replace(",", " ").split()
    if not all(re.fullmatch(r"[0-9]{1,18}", word) for word in words):
        raise InvalidValue(f"Cannot read --widths {shown(text)}. Give sizes, such as 4096,11008.")
    return list(map(int, words))


def command(
    dtypes: Annotated[
        list[str], typer.Argument(metavar="TYPE...", help="Such as bf16, or e4m3,e5m2 for A and B.")
    ],
    device: DeviceOption = None,
    acc: AccOption = None,
    widths: Annotated[
        list[str] | None, typer.Option(help="What N and K can be, as 4096,11008. Default: any.")
    ] = None,
    layout: Annotated[
        str | None, typer.Option(help="row or col, for A and for B. Default: any.")
    ] = None,
    fused: Annotated[bool, typer.Option(help="Scales, activations or groups occur.")] = True,
    weights: Annotated[
        list[str] | None, typer.Option(help="Formats of quantised weights, as int4,mxfp4.")
    ] = None,
    reproducible: Annotated[bool, typer.Option("--reproducible", help="Every call is.")] = False,
    sparse: SparseFlag = False,
    fallback: Annotated[bool, typer.Option("--fallback", help="As in mma.")] = False,
    via: ViaOption = None,
    jobs: Annotated[int | None, typer.Option(help="Threads. Default: one a core, to 16.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list the kernels.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Compile every kernel that these types can need into the cache, with or without a GPU."""
    done = precompile(
        *map(one_or_pair, dtypes),
        device=device,
        acc=acc,
        widths=_widths(",".join(widths)) if widths else None,
        layout=None if layout is None else parse_layout(one_or_pair(layout)),
        fused=fused,
        reproducible=reproducible,
        sparse=sparse,
        fallback=fallback,
        via=via,
        jobs=jobs,
        dry_run=dry_run,
        weights=map(parse_weight_format, ",".join(weights or ()).replace(",", " ").split()),
    )
    if as_json:
        folder = done.folder and str(done.folder)
        print_json(done._asdict() | {"device": device_json(done.device), "folder": folder})
    elif dry_run:
        say("\n".join(done.kernels))
    else:
        same = f"They serve where the compiler is the same: {done.compiler}."
        print_paragraph(
            f"{len(done.kernels)} kernels for {done.device} are in the cache, {done.compiled} of "
            f"them new. {same if done.compiler else 'They need no compiler to run.'}"
        )
        say(str(done.folder))
