"""The questions: `supports`, `require`, `instructions` and `find_devices`."""

import math
from dataclasses import dataclass, replace

from matrixcore import _parsing, _table
from matrixcore._dtypes import DType
from matrixcore._errors import InvalidValue, Unsupported
from matrixcore._gemm.block_formats import check_formats, judge_named, label_of, taking
from matrixcore._gemm.lower import problem_of
from matrixcore._gemm.ops import Conv2dOp, Op
from matrixcore._gemm.problem import Problem
from matrixcore._gemm.quantized_format import WeightFormat
from matrixcore._gemm.quantized_pair import with_quantized_operands
from matrixcore._gemm.routes import (
    Status,
    Verdict,
    judge,
    judge_via_int8,
    matching,
    parse_family,
    pinned_routes,
)
from matrixcore._gemm.type_rules import types_on
from matrixcore._parsing import block_formats_in, parse_exact_type, parse_flag
from matrixcore._planner.offers import assess, what_is_missing
from matrixcore._planner.refusals import alternatives, refuse
from matrixcore._planner.search import decide
from matrixcore._runtime.registry import registry
from matrixcore._runtime.selection import resolve_device
from matrixcore._table import Instruction
from matrixcore._table.devices import NO_UNIT_ARCH, Device, described, instructions_on, title
from matrixcore._util import round_up

_SAMPLE_SHAPE = (4096, 4096, 4096)  # stands in when the question gives no sizes


@dataclass(frozen=True)
class Support:
    """An answer that works in `if` and prints as one sentence.

    >>> import matrixcore as mc
    >>> answer = mc.supports("bf16", device="T4")
    >>> bool(answer), answer.status, answer.alternatives
    (False, 'no_hardware', ('f32', 'f16'))
    """

    status: Status
    reason: str
    device: Device
    instruction: Instruction | None = None
    alternatives: tuple[DType, ...] = ()  # for a false answer, types that would work
    utilization: float | None = None  # with sizes, the share of the work that is not padding

    def __bool__(self) -> bool:
        return self.status in ("native", "split", "reference")

    def __str__(self) -> str:
        return f"{'yes' if self else 'no'}: {self.reason}."

    def __repr__(self) -> str:
        return f"<Support {self.status}: {self.reason}>"


@dataclass(frozen=True)
class _Question:
    op: Op | Conv2dOp
    has_sizes: bool
    names_instruction: bool
    runnable: bool


def _parse_question(
    dtype: object, shape: object, acc: object, exact: bool | None, sparse: bool, runnable: bool,
    weights: WeightFormat | None, via: object,
) -> _Question:  # fmt: skip
    exact, sparse = _parsing.parse_optional_flag("exact", exact), parse_flag("sparse", sparse)
    runnable = parse_flag("runnable", runnable)
    if isinstance(dtype, Op | Conv2dOp):
        if shape is not None or acc is not None or sparse or weights is not None or via is not None:
            raise InvalidValue(
                "An Op has its own shape, acc, sparse, weights and via. Pass the Op alone."
            )
        return _Question(dtype, True, bool(exact) and isinstance(dtype, Op), runnable)
    if shape is None and exact:
        raise InvalidValue("exact=True asks about one instruction. Give its shape too.")
    sizes, notation = (_SAMPLE_SHAPE, False) if shape is None else _parsing.parse_shape(shape)
    op = Op(sizes, dtype, acc=acc, sparse=sparse, weights=weights, via=via)
    return _Question(op, shape is not None, notation if exact is None else exact, runnable)


def _judge_instruction(device: Device, problem: Problem, op: Op | Conv2dOp) -> Verdict:
    assert isinstance(op, Op)
    if op.via:
        raise InvalidValue("No one instruction has a `via`. Give sizes, or ask about 'i8' itself.")
    general, shape = judge_named(device, op.dtype, problem.types, op.sparse), op.shape
    if general.status in ("unknown", "no_hardware"):
        return general
    rows = matching(device, problem.types, op.sparse)
    rows = taking(device.arch, block_formats_in(op.dtype), rows)
    fitting = [row.with_width(shape[1]) for row in rows if row.has_shape(shape)]
    if fitting:
        row = max(fitting, key=lambda each: each.native)
        if row.native:
            return Verdict("native", f"{title(device)} has {row}", instruction=row)
        reason = f"on {title(device)}, {row} assembles but {row.runs_as}"
        return Verdict("not_native", reason, instruction=row)
    shapes = dict.fromkeys("m{}n{}k{}".format(*row.shape) for row in rows if row.native)
    wanted = "m{}n{}k{}".format(*shape)
    has = f"; it has {', '.join(shapes)}" if shapes else ""
    types = label_of(op.dtype, problem.types)
    return Verdict("no_hardware", f"{title(device)} has no {wanted} instruction for {types}{has}")


def _answer_for_instruction(device: Device, problem: Problem, question: _Question) -> Support:
    verdict = _judge_instruction(device, problem, question.op)
    if question.runnable and verdict.status == "native":
        # Whether `mma` runs when it is pinned to the instruction that the hardware has.
        routes = pinned_routes(device, problem.types, verdict.instruction, problem.is_sparse)
        verdict, _ = assess(device, problem, replace(verdict, routes=tuple(routes)))
    return Support(verdict.status, verdict.reason, device, verdict.instruction)


def _reason_for_format(device: Device, problem: Problem, hardware: Verdict, kernel: Verdict) -> str:
    """`kernel` is the verdict on the format's values, whose kernels a plan would use."""
    has = f"{hardware.reason}, through {hardware.instruction}"
    if (
        problem.block_format
        and assess(device, with_quantized_operands(problem))[1]
        and kernel.routes
    ):
        return has
    if kernel.routes:
        return f"{has}; matrixcore's kernel takes the values, with scales of one"
    return kernel.reason.replace(judge(device, problem.types, problem.is_sparse).reason, has, 1)


def _judge_gemm(device: Device, problem: Problem, op: Op | Conv2dOp) -> Verdict:
    if problem.via:
        return judge_via_int8(device, problem.types)
    return judge_named(device, op.dtype, problem.types, problem.is_sparse)


def _answer_for_gemm(device: Device, problem: Problem, question: _Question) -> Support:
    hardware = _judge_gemm(device, problem, question.op)
    if not hardware.routes:
        return Support(hardware.status, hardware.reason, device, hardware.instruction)
    verdict, recipes = assess(device, problem)
    status, reason, instruction = verdict.status, verdict.reason, verdict.instruction
    granule = instruction.shape if instruction else (1, 1, 1)
    k = problem.k
    if status == "no_kernel" and device.kind == "described" and not question.runnable:
        status = hardware.status
    elif recipes and verdict.routes and instruction:
        decision = decide(device, problem, None, False)
        problem, recipe = decision.problem, decision.recipe  # what the unit is asked for
        instruction = recipe.instruction
        reason += f", through {instruction}"
        k = recipe.padded_k(problem)
        if tile := recipe.tile:
            granule = (tile.n, tile.m, tile.k) if recipe.swapped else (tile.m, tile.n, tile.k)
    if hardware.instruction and block_formats_in(question.op.dtype):
        instruction = hardware.instruction
        reason = _reason_for_format(device, problem, hardware, verdict)
    answer = Support(status, reason, device, instruction)
    if not (answer and question.has_sizes):
        return answer
    sizes = (problem.m, problem.n, problem.k)
    padded = math.prod(map(round_up, (problem.m, problem.n, k), granule))
    return replace(answer, utilization=math.prod(sizes) / padded if padded else 1.0)


def _answer(device: Device, question: _Question) -> Support:
    problem = problem_of(question.op, device)
    # Such a device has only the fallback to offer, which must not be advised if it cannot run.
    if device.arch == NO_UNIT_ARCH and (lacking := what_is_missing(device)):
        return Support("unavailable", lacking, device)
    ask = _answer_for_instruction if question.names_instruction else _answer_for_gemm
    answer = ask(device, problem, question)
    if not answer:
        others = tuple(other.a for other in alternatives(device, problem))
        if block_formats_in(question.op.dtype) and assess(device, problem)[0].routes:
            others = tuple(dict.fromkeys((problem.types.a, *others)))
        return replace(answer, alternatives=others)
    if device.name == device.arch and (bare := list(_table.products_without_unit(device.arch))):
        example = next((each for each in bare if "1660" in each.name), bare[0]).short_name
        caveat = f"; some {device.arch} cards, such as the {example}, have no matrix unit"
        return replace(answer, reason=answer.reason + caveat)
    return answer


def supports(
    dtype: object,
    shape: object = None,
    *,
    acc: object = None,
    device: object = None,
    exact: bool | None = None,
    sparse: bool = False,
    runnable: bool = False,
    weights: WeightFormat | None = None,
    via: object = None,
) -> Support:
    """Whether the device multiplies `dtype` on its matrix unit.

    Sizes, `(4096, 4096, 1024)`, describe a GEMM. `"m16n8k16"`, or sizes with `exact=True`,
    name one instruction. `sparse` asks about a 2:4 `a`, and `weights` about a `Quantized` `b` of
    that format. `via` is as in `mma`. An `Op` or a `Conv2dOp` may stand in place of `dtype` and
    `shape`, and can describe scales, activations and groups too.

    A device that is only described answers for its hardware, and so does any device that is asked
    about one instruction. With `runnable=True` the answer is true only if `mma` has a kernel too.

    >>> import matrixcore as mc
    >>> bool(mc.supports("bf16", device="A100"))
    True
    >>> [mc.supports(name, device="MI355X").status for name in ("mxfp4", "nvfp4")]
    ['native', 'no_hardware']
    >>> mc.supports("i4", device="A770", runnable=True).status
    'no_kernel'
    """
    question = _parse_question(dtype, shape, acc, exact, sparse, runnable, weights, via)
    return _answer(resolve_device(device), question)


def require(
    dtype: object,
    shape: object = None,
    *,
    acc: object = None,
    device: object = None,
    exact: bool | None = None,
    sparse: bool = False,
    runnable: bool = False,
    weights: WeightFormat | None = None,
    via: object = None,
) -> Support:
    """Like `supports`, but raises `Unsupported` unless a matrix unit would do the work.

    >>> import matrixcore as mc
    >>> mc.require("e4m3", device="H100", runnable=True).status
    'native'
    >>> try:
    ...     mc.require("bf16", device="T4")
    ... except mc.Unsupported as error:
    ...     print(str(error).partition(";")[0])
    The T4 (sm_75) has no bf16 instruction
    """
    question = _parse_question(dtype, shape, acc, exact, sparse, runnable, weights, via)
    answer = _answer(resolve_device(device), question)
    if answer.status in ("native", "split"):
        return answer
    if answer.status == "reference":
        raise Unsupported(
            "The device is the CPU reference, which has no matrix unit. "
            "Name a GPU with device=, or run `matrixcore info` to see why none was found."
        )
    if question.names_instruction:
        raise Unsupported(f"No: {answer.reason}.")
    check_formats(answer.device, question.op)
    problem = problem_of(question.op, answer.device)
    raise refuse(answer.device, problem, Verdict(answer.status, answer.reason))


def instructions(
    device: object = None,
    *,
    dtype: object = None,
    acc: object = None,
    family: str | None = None,
    sparse: bool = False,
) -> list[Instruction]:
    """The device's native instructions, dense or else sparse, fastest first.

    >>> import matrixcore as mc
    >>> mc.instructions("RTX 5090", dtype="nvfp4")
    [<Instruction mma.m16n8k64.f32.e2m1.e2m1.nvf4>]
    """
    target = resolve_device(device)
    sparse = parse_flag("sparse", sparse)
    rows = [row for row in instructions_on(target, sparse=sparse) if row.native]
    if dtype is not None:
        wanted = types_on(target, dtype, None)[:2]
        rows = [row for row in rows if (row.a, row.b) == wanted]
        rows = taking(target.arch, block_formats_in(dtype), rows)
    if acc is not None:
        accumulator = parse_exact_type(acc)
        rows = [row for row in rows if row.acc == accumulator]
    if family is not None:
        name = parse_family(family)
        rows = [row for row in rows if row.family == name]
    return rows


def find_devices(
    dtype: object,
    shape: object = None,
    *,
    acc: object = None,
    sparse: bool = False,
    runnable: bool = False,
    weights: WeightFormat | None = None,
    via: object = None,
) -> list[Device]:
    """The products in the capability table whose hardware supports `dtype`.

    With `runnable=True`, only those for which `mma` has a kernel too.

    >>> import matrixcore as mc
    >>> {device.arch for device in mc.find_devices("e4m3fnuz")}
    {'gfx942'}
    """
    question = _parse_question(dtype, shape, acc, None, sparse, runnable, weights, via)
    registry()  # plugins add products

    def has_it(device: Device) -> bool:
        problem = problem_of(question.op, device)
        if question.names_instruction:
            return bool(_answer_for_instruction(device, problem, question))
        if not _judge_gemm(device, problem, question.op).routes:
            return False
        return not question.runnable or bool(assess(device, problem)[1])

    return list(filter(has_it, (described(each.arch, each) for each in _table.products())))
