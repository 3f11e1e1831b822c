"""`matrixcore check`."""

import platform
from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Annotated, Any

import typer

import matrixcore
from matrixcore._api.call import ensure_usable
from matrixcore._api.supports import supports
from matrixcore._cli._options import JsonFlag
from matrixcore._cli._output import device_json, print_json, print_paragraph, print_table, say
from matrixcore._cli._survey import survey
from matrixcore._dtypes import BLOCK_FORMATS, BlockFormatName, DType, default_accumulator
from matrixcore._gemm.problem import Types
from matrixcore._planner.offers import what_is_missing
from matrixcore._runtime.registry import backend_of
from matrixcore._runtime.selection import devices, resolve_device
from matrixcore._table.devices import Device
from matrixcore._tools.checking import Outcome, check_gemm, size_for, unless_it_fails

_FALLBACK_TYPES = (DType.F32, DType.F16, DType.BF16, DType.I8)
_MOST_EXACT_K = 2048


def _check_block_format(device: Device, name: BlockFormatName, size: int, row: str) -> Outcome:
    """Two `Quantized` operands whose sums are exact, on `row`, which applies their scales."""
    from matrixcore.testing._block_formats import BlockFormatTrial

    outcome = Outcome(name, DType.F32, "native", row)

    def measure() -> Outcome:
        BlockFormatTrial(device, name, (size, size, min(size, _MOST_EXACT_K))).run()
        return replace(outcome, error=0)

    return unless_it_fails(measure, outcome)


def _outcomes(device: Device, size: int) -> Iterator[Outcome]:
    # All is asked first, since a kernel that fails is withdrawn, and would drop out of the report.
    supported = [types for types, answer in survey(device).items() if answer]
    formats = {name: supports(name, device=device) for name in BLOCK_FORMATS}
    for types in supported:
        yield check_gemm(device, types, size)
    for name, answer in formats.items():
        applies_scales = answer.status == "native" and "scales of one" not in answer.reason
        if applies_scales and answer.instruction:
            yield _check_block_format(device, name, size, answer.instruction.name)
    if not supported:
        for dtype in _FALLBACK_TYPES:
            types = Types(dtype, dtype, default_accumulator(dtype))
            yield check_gemm(device, types, size, fallback=True)


def _rate(per_second: float | None) -> str:
    if per_second is None:
        return ""
    prefix, scale = ("T", 1e12) if per_second >= 1e12 else ("G", 1e9)
    return f"{per_second / scale:.1f} {prefix}op/s"


def _print_outcomes(outcomes: list[Outcome]) -> None:
    rows = []
    for each in outcomes:
        name = each.instruction or ("none (fallback)" if each.route == "vector" else "none")
        error = "" if each.error is None else f"{each.error:.0e}" if each.error else "0"
        rate = _rate(each.operations_per_second)
        rows.append((each.dtype, each.acc, name, error, rate, "FAIL" if each.failure else "ok"))
    print_table(("type", "sums", "instruction", "error", "rate", ""), rows, right=("error", "rate"))
    for each in outcomes:
        if each.failure:
            first, *facts = each.failure.splitlines()
            print_paragraph(f"{each.dtype} with {each.acc} sums: {first}", indent=2, hang=2)
            for line in facts:  # a self-test's table, or a compiler's log
                say(f"  {line}")


def command(
    device: Annotated[
        str | None, typer.Argument(help="Such as cuda:0 or cpu. Default: every usable one.")
    ] = None,
    size: Annotated[
        int | None, typer.Option(min=1, help="M, N and K. Default: one that suits the device.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Multiply every supported type and compare with float64: exit code 1 for a mismatch."""
    targets = devices() if device is None else [resolve_device(device)]
    if device is not None:
        ensure_usable(targets[0])
    reports: list[dict[str, Any]] = []
    for target in targets:
        skipped, edge = what_is_missing(target), size or size_for(target)
        software = None if skipped else backend_of(target).software(target)
        if not as_json:
            print_paragraph(f"{skipped}." if skipped else f"{target}: {edge}×{edge}×{edge}", hang=2)
            if software:
                print_paragraph(f"With {software}.", indent=2, hang=2)
        outcomes = [] if skipped else list(_outcomes(target, edge))
        results = [asdict(each) for each in outcomes]
        facts = {"software": software, "size": edge, "skipped": skipped, "results": results}
        reports.append(device_json(target) | facts)
        if not as_json:
            if outcomes:
                _print_outcomes(outcomes)
            say()
    failures = [result["failure"] for report in reports for result in report["results"]]
    failed = sum(map(bool, failures))
    versions = f"matrixcore {matrixcore.__version__}, Python {platform.python_version()}"
    system = f"{versions}, {platform.platform()}"
    if as_json:
        print_json({"passed": not failed, "software": system, "devices": reports})
    else:
        print_paragraph(f"{system}.")
        say("An error is the largest difference from float64, as a share of |a| @ |b|.")
        count = len(failures)
        say(f"{failed} of {count} products FAILED." if failed else f"All {count} products passed.")
    raise typer.Exit(1 if failed else 0)
