"""`Plan`: what will run and why, and the cheapest way to run it again."""

import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext
from functools import cached_property, partial
from typing import Any, Unpack, overload

from matrixcore._api import annotations as t
from matrixcore._api.dispatch import Dispatcher
from matrixcore._api.invocation import Invocation, settled
from matrixcore._api.predict import Prediction, has_figures, is_validated
from matrixcore._arrays import Array
from matrixcore._arrays.dask_arrays import refuse_lazy
from matrixcore._arrays.transfer import uploaded_view
from matrixcore._dtypes import DType
from matrixcore._errors import InvalidType, InvalidValue, shown
from matrixcore._gemm.block_formats import check_formats
from matrixcore._gemm.conv import parse_window
from matrixcore._gemm.epilogue import ActivationName
from matrixcore._gemm.lower import options_of, request_of, stored_type
from matrixcore._gemm.ops import Conv2dOp, Op
from matrixcore._gemm.problem import FULL_ALIGNMENT, Problem
from matrixcore._gemm.recipe import Kernel, Recipe, Step
from matrixcore._gemm.request import Options, Request
from matrixcore._gemm.slots import Arguments
from matrixcore._pickling import reduced
from matrixcore._planner.cost import copying_seconds
from matrixcore._planner.search import Decision, decide
from matrixcore._runtime.registry import backend_of
from matrixcore._runtime.selection import resolve_device
from matrixcore._table import Instruction
from matrixcore._table.devices import Device

_ROUTE_NOTES = {
    "native": "",
    "split": ", on f16 pieces of each f32",
    "widened": ", after exact widening (fallback)",
    "vector": "ordinary cores, not the matrix unit (fallback)",
    "reference": "the CPU reference, with no matrix unit",
}
_CANDIDATES_SHOWN = 4


def _check_arrays(planned: Request, invocation: Invocation) -> None:
    """Refuse arrays that a plan was not made for."""
    given = invocation.call.request
    # A bool array reads as u8 and a Packed one as b1, and a plan for b1 takes both.
    types = [tuple(map(stored_type, each.array_types)) for each in (planned, given)]
    facts = [*_sizes(planned.op, given.op), ("the types", types[0], types[1])]
    if planned.problem.groups and given.problem.groups:  # an Op does not say which axis they divide
        axes = planned.problem.groups.axis.upper(), given.problem.groups.axis.upper()
        facts.append(("groups along", *axes))
    if given.problem.epilogue is planned.problem.epilogue:  # else alpha made integers floats
        facts.append(("a result of", planned.result.dtype, given.result.dtype))
    for what, wanted, found in facts:
        if wanted != found:
            raise InvalidValue(
                f"The plan is for {what} {wanted}, but the arrays have {found}. "
                "Make another plan, or call mc.mma."
            )


def _sizes(planned: Any, given: Any) -> Iterator[tuple[str, object, object]]:
    """The sizes and layouts that two ops of one kind must share."""
    if isinstance(planned, Conv2dOp):
        yield "`x` and `w` of", (planned.x, planned.w), (given.x, given.w)
        if planned.x[1] > 1 and min(planned.x[2:]) > 1:
            yield "the layout", planned.layout, given.layout
        return
    m, n, k = planned.shape
    yield "M, N and K", planned.shape, given.shape
    yield "groups =", planned.groups, given.groups
    yield "a batch of", planned.batch, given.batch
    yield "`a` with sparse =", planned.sparse, given.sparse
    yield "weights =", planned.weights, given.weights
    if min(m, k) > 1 and not planned.sparse:
        yield "`a` laid out by", planned.layout[0], given.layout[0]
    if min(k, n) > 1:
        yield "`b` laid out by", planned.layout[1], given.layout[1]


class Plan:
    """One GEMM on one device. Made by `plan` or `explain`, and called like `mma`.

    A call must have the sizes, types and layouts that the plan was made for, and each scale that
    it was made with. The plan keeps every option but `alpha`, `beta` and `out`.

    >>> import matrixcore as mc, numpy as np
    >>> plan = mc.plan(mc.Op((1, 2, 3), "f16"), "cpu")
    >>> plan(np.ones((1, 3), "f2"), np.ones((3, 2), "f2"), alpha=2)
    array([[6., 6.]], dtype=float32)
    """

    def __init__(
        self,
        request: Request,
        options: Options,
        decision: Decision,
        origin: tuple[str, dict[str, object]],
        uploads: tuple[str, ...] = (),
        scales: tuple[str, ...] = (),
    ) -> None:
        self._request = request
        self._options = options
        self._decision = decision
        self._origin = origin  # what a pickle holds
        self._uploads = uploads
        # `scales` may name some that are numbers, which the problem does not hold.
        self._scales = {*scales, *(each.values.buffer for each in request.problem.scales)}
        self._run = Dispatcher(partial(_check_arrays, request)).run

    @overload
    def __call__(
        self, a: Any, b: Any, c: Any = None, *, out: t.Out, **kw: Unpack[t.PlanOptions]
    ) -> t.Out: ...
    @overload
    def __call__(
        self, a: t.Like[t.R], b: Any, c: Any = None, *, out: None = None,
        **kw: Unpack[t.PlanOptions],
    ) -> t.R: ...  # fmt: skip
    @overload
    def __call__(
        self, a: t.Foreign, b: Any, c: Any = None, *, out: None = None, **kw: Unpack[t.PlanOptions]
    ) -> Array: ...
    @overload
    def __call__(
        self, a: t.Host, b: Any, c: Any = None, *, out: None = None, **kw: Unpack[t.PlanOptions]
    ) -> t.NumPy: ...
    def __call__(
        self, a: Any, b: Any, c: Any = None, *, out: Any = None, alpha: t.Number = 1,
        beta: t.Number = 1, scale_a: Any = None, scale_b: Any = None, offsets: Any = None,
    ) -> Any:  # fmt: skip
        """Run the GEMM. The arguments are `mma`'s, and `grouped_mma`'s offsets."""
        # Checked on each call, since the dispatcher cannot tell a number's scale from none.
        for name in self._scales:
            if (scale_a if name == "scale_a" else scale_b) is None:
                raise InvalidValue(
                    f"The plan was made with `{name}`, but the call has none. "
                    "Pass it on each call, or make a plan without it."
                )
        return self._run(None, self._options, a, b, c, out, scale_a, scale_b, alpha, beta, offsets)

    def __reduce__(self) -> tuple[Any, ...]:
        """Only what was asked for is stored. The process that loads it plans anew."""
        return reduced(*self._origin)

    @property
    def op(self) -> Op | Conv2dOp:
        """What is computed, with every type filled in."""
        return self._request.op

    @property
    def device(self) -> Device:
        """Where it runs, whatever device is current."""
        return self._decision.device

    @property
    def backend(self) -> str:
        """The name of the device's backend."""
        return self.device.backend

    @property
    def instruction(self) -> Instruction | None:
        """None where no matrix unit is involved."""
        return self._decision.recipe.instruction

    @property
    def steps(self) -> tuple[Step, ...]:
        """Every copy, repack and kernel, in order."""
        steps = self._decision.schedule.steps
        if not self._uploads or not steps:
            return steps
        there = Step(f"copy {', '.join(self._uploads)} to the device")
        return (there, *steps, Step("copy the result to the host"))

    @property
    def workspace_bytes(self) -> int:
        """The device memory that a call takes beyond its arrays."""
        return self._decision.schedule.workspace_bytes

    @property
    def _kernels(self) -> list[Kernel]:
        return list(dict.fromkeys(step.kernel for step in self.steps if step.kernel))

    @property
    def source(self) -> str:
        """The source code of the kernels."""
        return "\n".join(kernel.source for kernel in self._kernels)

    @cached_property
    def assembly(self) -> str:
        """The machine code of the kernels. This compiles them, which needs no GPU."""
        backend = backend_of(self.device)
        return "\n".join(backend.disassemble(self.device, kernel) for kernel in self._kernels)

    @property
    def opcodes(self) -> Counter[str]:
        """How often each matrix opcode stands in the machine code."""
        return Counter(backend_of(self.device).count_opcodes(self.assembly))

    def __repr__(self) -> str:
        return f"<Plan {self.op} on {self.device}: {self._decision.recipe}>"

    def __str__(self) -> str:
        op, candidates, problem = self.op, self._decision.candidates, self._decision.problem
        note = _ROUTE_NOTES[self._decision.recipe.route.kind]
        if self._decision.recipe.kernel == "direct":  # whose widening is no fallback
            note = note.removesuffix(" (fallback)")
        if whole := self._decision.via_int8:
            problem, note = whole, ", on int8 residues of each f64"
        lines = [
            f"{op} on {self.device}",
            f"  types      {op.acc} sums, {op.out_dtype} result",
            *[f"  fused      {_fused(problem)}"] * bool(problem.scales or problem.activation),
            f"  runs on    {self.instruction or ''}{note}",
            f"  workspace  {self.workspace_bytes:,} bytes",
            "  steps" if self.steps else "  steps      none: the result is empty",
            *(f"    {number}. {step}" for number, step in enumerate(self.steps, 1)),
        ]
        if self.steps and has_figures(self.device):
            validated = is_validated(self.device, self._request.problem)
            lines.append(f"  predicted  {Prediction(*candidates[0].estimate, validated)}")
            tiles = self._decision.schedule.tiles
            if tiles and (copying := copying_seconds(self.device, tiles)):
                lines[-1] += f"; {copying * 1e6:,.1f} µs of it copies arrays"
        if len(candidates) > 1 and self.steps:
            lines.append(f"  cheapest of {len(candidates)} candidates, by the cost model")
            lines += [
                f"    {cost.seconds * 1e6:9.1f} µs  {cost.bound:<7}  {recipe}"
                for recipe, cost in candidates[:_CANDIDATES_SHOWN]
            ]
        return "\n".join(lines)


def _fused(problem: Problem) -> str:
    scales = "block scales" if problem.has_block_scales else "scales" if problem.scales else None
    return ", ".join(filter(None, (scales, problem.fusion.activation_name)))


def recipe_of(planned: Plan) -> Recipe:
    return planned._decision.recipe


def plan(
    op: Op | Conv2dOp,
    device: object = None,
    *,
    instruction: object = None,
    fallback: bool | None = None,
) -> Plan:
    """Plan `op` for compact arrays of its own types. The device may be only described.

    >>> import matrixcore as mc
    >>> mc.plan(mc.Op((4096, 4096, 4096), "bf16"), "H100").instruction.family
    'wgmma'
    """
    if not isinstance(op, Op | Conv2dOp):
        raise InvalidType(f"plan takes an Op, not {shown(op)}. Write mc.Op((m, n, k), 'bf16').")
    target = resolve_device(device)
    request = request_of(op, target)
    given = options_of(op, request.problem.types)
    options = settled(given._replace(instruction=instruction, fallback=fallback), target)
    if not options.fallback and options.instruction is None:
        check_formats(target, op)
    decision = decide(target, request.problem, options.instruction, bool(options.fallback))
    asked = {"instruction": options.instruction, "fallback": options.fallback}
    return Plan(request, options, decision, ("plan", {"op": op, "device": target, **asked}))


def explain(
    a: Any,
    b: Any,
    c: Any = None,
    *,
    dtype: object = None,
    acc: object = None,
    out: Any = None,
    out_dtype: object = None,
    alpha: t.Number = 1,
    beta: t.Number = 1,
    scale_a: Any = None,
    scale_b: Any = None,
    activation: ActivationName | None = None,
    stride: t.Extent | None = None,
    padding: t.Padding | None = None,
    dilation: t.Extent | None = None,
    device: object = None,
    instruction: object = None,
    reproducible: bool = False,
    fast_accum: bool = False,
    fallback: bool | None = None,
    offsets: Any = None,
    via: object = None,
) -> Plan:
    """The plan that `mma` would use for these arguments. Nothing is computed.

    With a `stride`, `padding` or `dilation`, it is `conv2d`'s plan for images `a`, filters `b`
    and the bias `c`. With `offsets`, it is `grouped_mma`'s.

    >>> import matrixcore as mc, numpy as np
    >>> a = np.ones((64, 64), "f2")
    >>> mc.explain(a, a, device="T4").steps[0]
    Step('copy a, b to the device')
    """
    given = Arguments(a, b, c, out, scale_a, scale_b, alpha, beta, offsets)
    refuse_lazy("explain", *given)
    window = None
    if any(each is not None for each in (stride, padding, dilation)):
        defaults = ((stride, 1), (padding, 0), (dilation, 1))
        window = parse_window(*(usual if each is None else each for each, usual in defaults))
    flags = reproducible, fast_accum, fallback
    options = Options(dtype, acc, out_dtype, activation, device, instruction, *flags, window)
    if via is not None and (window or offsets is not None):
        name = "conv2d" if window else "grouped_mma"
        raise InvalidValue(f"{name} has no `via`. Leave it out.")
    options = options._replace(via=via)
    # Nothing is computed, so a tensor may need gradients.
    with sys.modules["torch"].no_grad() if sys.modules.get("torch") else nullcontext():
        found = Invocation.of(options, given)
    uploads = tuple(name for name in found.arrays if found.transfers and name != "out")
    if out is not None:
        found.options = found.options._replace(out_dtype=found.call.request.result.dtype)
    scales = ("scale_a",) * (scale_a is not None) + ("scale_b",) * (scale_b is not None)
    origin = {
        "options": found.options._asdict(),
        "arrays": {name: _outline(found, name) for name in uploads or found.arrays},
        "whole": found.call.request.problem.epilogue is DType.I32,
        "uploads": uploads,
        "scales": scales,
    }
    if conjugated := tuple(name for name, x in found.arrays.items() if x.view.is_conjugated):
        origin["conjugated"] = conjugated
    request = found.call.request
    return Plan(request, found.options, found.decision(), ("explain", origin), uploads, scales)


def _outline(found: Invocation, name: str) -> tuple[object, ...]:
    """All that planning knows of an array, as the device meets it."""
    view, address = found.arrays[name][:2]
    if found.transfers:
        view, address = uploaded_view(view, view.place), 0
    usual = view.dtype, view.shape, view.strides, view.encoding, address % FULL_ALIGNMENT
    return *usual, *(view.quantized or ())
