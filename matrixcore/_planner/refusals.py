"""What would work, where a problem has no recipe."""

from dataclasses import replace

from matrixcore._dtypes import DType
from matrixcore._errors import Unsupported
from matrixcore._gemm.lower import problem_of
from matrixcore._gemm.ops import Op
from matrixcore._gemm.problem import Problem, Types
from matrixcore._gemm.quantized_pair import DEQUANTIZE
from matrixcore._gemm.routes import Verdict, nearest_types
from matrixcore._gemm.type_rules import epilogue_type
from matrixcore._gemm.via import is_via_int8_possible
from matrixcore._planner.offers import assess, fallback_offers
from matrixcore._runtime.registry import registry
from matrixcore._table.devices import Device

_USUAL_SCALE_K = 128  # the K extent that usually shares a block scale


def alternatives(device: Device, problem: Problem) -> list[Types]:
    """Other types that would work here, the most alike first."""
    if problem.needs_block_format or problem.via:
        return []
    nearest = nearest_types(device, problem.types, problem.is_sparse)
    if bool(problem.a.quantized) != bool(problem.b.quantized):
        nearest = [other for other in nearest if other.a in (DType.F16, DType.BF16)]
    if device.backend not in registry().backends:
        return nearest  # only the hardware can answer
    if problem.features:
        return [other for other in nearest if assess(device, _retyped(problem, other))[1]]
    return [other for other in nearest if _has_kernel(device, other)]


def _retyped(problem: Problem, types: Types) -> Problem:
    a = replace(problem.a, dtype=types.a.stored_as) if problem.is_sparse else problem.a
    epilogue = epilogue_type(types, stays_whole=problem.epilogue is DType.I32)
    return replace(problem, a=a, types=types, epilogue=epilogue, block_format=None)


def _with_usual_blocks(problem: Problem) -> Problem:
    a, b = (
        replace(scale, depth=_USUAL_SCALE_K) if scale and scale.depth else scale
        for scale in (problem.scale_a, problem.scale_b)
    )
    return replace(problem, scale_a=a, scale_b=b)


def _has_kernel(device: Device, types: Types) -> bool:
    """For a plain GEMM of ordinary size."""
    sample = problem_of(Op((128, 128, 256), types[:2], acc=types.acc), device)
    return assess(device, sample)[0].status != "no_kernel"


def _remedies(device: Device, problem: Problem) -> list[str]:
    if problem.needs_block_format:
        return [DEQUANTIZE]
    types, others = problem.types, alternatives(device, problem)
    retyped = "a sparse matrix of {}" if problem.is_sparse else 'dtype="{}"'
    # `acc` may have been given, and then other inputs alone would not do. For f64 it rarely is.
    names_acc = types.a.real is not DType.F64
    remedies = [f'acc="{x.acc}"' for x in others if x[:2] == types[:2]] or [
        retyped.format(x.a) + f' with acc="{x.acc}"' * (names_acc and x.acc != types.acc)
        for x in others
    ]
    if problem.via and assess(device, replace(problem, via=None))[1]:
        remedies.append("leaving `via` out")
    elif is_via_int8_possible(problem) and assess(device, replace(problem, via=DType.I8))[1]:
        remedies.insert(0, 'via="i8", which builds f64 from int8 products')
    if problem.is_sparse:
        return [*remedies, "a dense matrix, from a.dense()"]
    if problem.has_block_scales and assess(device, _with_usual_blocks(problem))[1]:
        remedies.insert(0, f"blocks that span {_USUAL_SCALE_K} of K")
    if recipes := fallback_offers(device, problem):
        wider = recipes[0].instruction
        how = f"widens exactly to {wider.a}" if wider else "runs on ordinary cores"
        remedies.append(f"fallback=True, which {how}")
    return remedies


def refuse(device: Device, problem: Problem, verdict: Verdict) -> Unsupported:
    """The error for a false verdict, which spells out the arguments that would work."""
    remedies = []
    is_too_large = not problem.features and _has_kernel(device, problem.types)
    if verdict.status == "no_kernel" and is_too_large:
        remedies = ["multiplying it in smaller blocks"]
    elif verdict.status in ("not_native", "no_hardware", "no_kernel"):
        remedies = _remedies(device, problem)
    advice = f"What would work: {', '.join(remedies)}" if remedies else 'device="cpu" would work'
    reason = verdict.reason
    if reason.startswith(("the ", "on ")):
        reason = reason[0].upper() + reason[1:]
    return Unsupported(f"{reason}. {advice}.")
