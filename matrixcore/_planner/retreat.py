"""Going back to an older instruction, where a newer one fails its self-test."""

import warnings

from matrixcore._errors import CompileError, DeviceError, Unsupported
from matrixcore._planner.offers import withdraw
from matrixcore._planner.search import Decision, decide
from matrixcore._planner.self_test import WrongResultError, self_test
from matrixcore._table import Instruction


class RetreatWarning(RuntimeWarning):
    pass


def _is_newest(row: Instruction) -> bool:
    """Its chips have older instructions too, whose kernels share none of its layouts."""
    return row.family == "tcgen05" or row.block_scaled or "f8f6f4" in row.spelling


def passes_or_retreats(decision: Decision, pin: object, fallback: bool, stream: int) -> bool:
    """Run the self-test. False asks the caller to decide again, which gives another kernel."""
    device, row = decision.device, decision.recipe.instruction
    try:
        self_test(decision, stream)
    except (DeviceError, CompileError) as error:
        if pin is not None or row is None or not _is_newest(row):
            raise
        withdraw(device, row)
        decide.cache_clear()
        try:
            older = decide(device, decision.problem, None, fallback).recipe
        except Unsupported:
            raise error from None
        other = older.instruction or "ordinary cores"
        facts = error.facts if isinstance(error, WrongResultError) else f"\n{error}"
        warnings.warn(
            f"The kernel for {row} failed its self-test on {device}, so this process uses {other} "
            f"instead. Please report this with the driver's version:{facts}",
            RetreatWarning,
            stacklevel=1,
        )
        return False
    return True
