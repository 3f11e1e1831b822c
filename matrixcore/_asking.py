"""The questions: `supports`, `require`, `instructions` and `find_devices`."""

import math
from dataclasses import dataclass, replace

from matrixcore import _table
from matrixcore._conv_op import Conv2dOp
from matrixcore._dtypes import DType
from matrixcore._errors import InvalidValue, Unsupported
from matrixcore._flags import parse_flag, parse_optional_flag
from matrixcore._hardware import Device, described, instructions_on, title
from matrixcore._op import Op
from matrixcore._planner import alternatives, assess, decide, refuse
from matrixcore._problem import Problem, round_up
from matrixcore._registry import registry
from matrixcore._routes import Status, Verdict, judge, matching, parse_family
from matrixcore._selection import resolve_device
from matrixcore._spellings import parse_exact_type, parse_shape
from matrixcore._stating import problem_of
from matrixcore._table import Instruction
from matrixcore._type_choice import types_on

_SAMPLE_SHAPE = (4096, 4096, 4096)  # stands in when the question gives no sizes


@dataclass(frozen=True)
class Support:
    """An answer that works in `if` and prints as one sentence."""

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


def _parse_question(
    dtype: object, shape: object, acc: object, exact: bool | None, sparse: bool
) -> _Question:
    exact, sparse = parse_optional_flag("exact", exact), parse_flag("sparse", sparse)
    if isinstance(dtype, Op | Conv2dOp):
        if shape is not None or acc is not None or sparse:
            raise InvalidValue("An Op has its own shape, acc and sparse. Pass the Op alone.")
        return _Question(dtype, True, bool(exact) and isinstance(dtype, Op))
    if shape is None:
        if exact:
            raise InvalidValue("exact=True asks about one instruction. Give its shape too.")
        return _Question(Op(_SAMPLE_SHAPE, dtype, acc=acc, sparse=sparse), False, False)
    sizes, notation = parse_shape(shape)
    op = Op(sizes, dtype, acc=acc, sparse=sparse)
    return _Question(op, True, notation if exact is None else exact)


def _judge_instruction(device: Device, problem: Problem, op: Op | Conv2dOp) -> Verdict:
    assert isinstance(op, Op)
    general, shape = judge(device, problem.types, op.sparse), op.shape
    if general.status in ("unknown", "no_hardware"):
        return general
    rows = matching(device, problem.types, op.sparse)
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
    reason = f"{title(device)} has no {wanted} instruction for {problem.types.inputs}{has}"
    return Verdict("no_hardware", reason)


def _answer_for_product(device: Device, problem: Problem, has_sizes: bool) -> Support:
    verdict, recipes = assess(device, problem)
    status, reason, instruction = verdict.status, verdict.reason, verdict.instruction
    granule = instruction.shape if instruction else (1, 1, 1)
    k = problem.k
    if status == "no_kernel" and device.kind == "described":
        status = judge(device, problem.types, problem.is_sparse).status
    elif recipes and verdict.routes and instruction:
        recipe = decide(device, problem, None, False).recipe
        instruction = recipe.instruction
        reason += f", through {instruction}"
        k = recipe.padded_k(problem)
        if tile := recipe.tile:
            granule = (tile.n, tile.m, tile.k) if recipe.swapped else (tile.m, tile.n, tile.k)
    answer = Support(status, reason, device, instruction)
    if not (answer and has_sizes):
        return answer
    sizes = (problem.m, problem.n, problem.k)
    padded = math.prod(map(round_up, (problem.m, problem.n, k), granule))
    return replace(answer, utilization=math.prod(sizes) / padded if padded else 1.0)


def _answer(device: Device, question: _Question) -> Support:
    problem = problem_of(question.op, device)
    if question.names_instruction:
        verdict = _judge_instruction(device, problem, question.op)
        answer = Support(verdict.status, verdict.reason, device, verdict.instruction)
    else:
        answer = _answer_for_product(device, problem, question.has_sizes)
    if not answer:
        others = tuple(other.a for other in alternatives(device, problem))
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
) -> Support:
    """Whether the device multiplies `dtype` on its matrix unit.

    Sizes, `(4096, 4096, 1024)`, describe a product. `"m16n8k16"`, or sizes with `exact=True`,
    name one instruction. `sparse` asks about a 2:4 `a`. An `Op` or a `Conv2dOp` may stand in
    place of `dtype` and `shape`, and can describe scales and activations too.
    """
    question = _parse_question(dtype, shape, acc, exact, sparse)
    return _answer(resolve_device(device), question)


def require(
    dtype: object,
    shape: object = None,
    *,
    acc: object = None,
    device: object = None,
    exact: bool | None = None,
    sparse: bool = False,
) -> Support:
    """Like `supports`, but raises `Unsupported` unless a matrix unit would do the work."""
    question = _parse_question(dtype, shape, acc, exact, sparse)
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
    """The device's native instructions, dense or else sparse, fastest first."""
    target = resolve_device(device)
    sparse = parse_flag("sparse", sparse)
    rows = [row for row in instructions_on(target, sparse=sparse) if row.native]
    if dtype is not None:
        wanted = types_on(target, dtype, None)[:2]
        rows = [row for row in rows if (row.a, row.b) == wanted]
    if acc is not None:
        sums = parse_exact_type(acc)
        rows = [row for row in rows if row.acc == sums]
    if family is not None:
        name = parse_family(family)
        rows = [row for row in rows if row.family == name]
    return rows


def find_devices(
    dtype: object, shape: object = None, *, acc: object = None, sparse: bool = False
) -> list[Device]:
    """The products in the capability table whose hardware supports `dtype`."""
    question = _parse_question(dtype, shape, acc, None, sparse)
    registry()  # plugins add products

    def has_it(device: Device) -> bool:
        problem = problem_of(question.op, device)
        if question.names_instruction:
            return _judge_instruction(device, problem, question.op).status == "native"
        return bool(judge(device, problem.types, problem.is_sparse).routes)

    return list(filter(has_it, (described(each.arch, each) for each in _table.products())))
