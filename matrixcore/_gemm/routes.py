"""What the hardware can do with given types: the verdict behind both `supports` and `mma`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal, TypeAlias

from matrixcore import _table
from matrixcore._dtypes import CANONICAL, COMPLEX, DType, default_accumulator
from matrixcore._errors import InvalidType, InvalidValue, Unsupported, did_you_mean, shown
from matrixcore._gemm.problem import Types
from matrixcore._gemm.recipe import Route
from matrixcore._gemm.residues import MODULI
from matrixcore._table import Architecture, Instruction
from matrixcore._table.devices import (
    NO_UNIT_ARCH,
    REFERENCE_ARCH,
    Device,
    architecture_of,
    dense_instructions,
    instructions_on,
    title,
)

Status: TypeAlias = Literal[
    "native", "split", "reference",
    "not_native", "no_hardware", "no_kernel", "unavailable", "unknown",
]  # fmt: skip
FAMILIES = ("wmma", "mma", "wgmma", "tcgen05", "mfma", "dpas", "amx", "sme")
_SLICE_TYPES = Types(DType.F16, DType.F16, DType.F32)
INT8 = Types(DType.I8, DType.I8, DType.I32)
_PLAIN_F32 = Types(DType.F32, DType.F32, DType.F32)


@dataclass(frozen=True)
class Verdict:
    status: Status
    reason: str
    routes: tuple[Route, ...] = ()  # fastest first
    instruction: Instruction | None = None


def types_of(row: Instruction) -> Types:
    return Types(row.a, row.b, row.acc)


def matching(device: Device, types: Types, sparse: bool = False) -> list[Instruction]:
    """The device's instructions for exactly these types, native or not, fastest first."""
    return [row for row in instructions_on(device, sparse=sparse) if types_of(row) == types]


def _routes(
    kind: Literal["native", "split", "widened"], rows: Iterable[Instruction]
) -> tuple[Route, ...]:
    # A block-scaled form serves a plain product only with unit scales, so it comes last.
    return tuple(Route(kind, row) for row in sorted(rows, key=lambda row: row.block_scaled))


@lru_cache(maxsize=1024)
def judge(device: Device, types: Types, sparse: bool = False) -> Verdict:
    """The hardware's answer, whatever kernels and drivers there are."""
    if device.arch == REFERENCE_ARCH:
        reason = f"the CPU reference multiplies {types.inputs}, with no matrix unit involved"
        return Verdict("reference", reason, (Route("reference"),))
    if types.is_complex:
        real = judge(device, types.real, sparse)
        how = f"{types.inputs} is one real product of {types.a.real}"
        return replace(real, reason=f"{how}, and {real.reason}")
    arch = _table.architecture(device.arch)
    if arch is None and device.arch != NO_UNIT_ARCH:
        reason = f"{title(device)} is not in the capability table; a newer matrixcore may know it"
        return Verdict("unknown", reason)
    rows, inputs = matching(device, types, sparse), "sparse " * sparse + types.inputs
    if routes := _routes("native", (row for row in rows if row.native)):
        reason = f"{title(device)} multiplies {inputs} with {types.acc} sums"
        return Verdict("native", reason, routes, routes[0].instruction)
    pieces = judge(device, _SLICE_TYPES) if types == _PLAIN_F32 and not sparse else None
    if pieces and pieces.status == "native":
        routes = tuple(Route("split", route.instruction) for route in pieces.routes)
        reason = f"{title(device)} builds f32 from several f16 products"
        return Verdict("split", reason, routes, pieces.instruction)
    if rows:
        reason = f"on {title(device)}, {inputs} assembles but {rows[0].runs_as}"
        return Verdict("not_native", reason, instruction=rows[0])
    if arch and arch.leaves_open(types.a) and arch.leaves_open(types.b):
        return Verdict("unknown", f"no source confirms whether {title(device)} multiplies {inputs}")
    return Verdict("no_hardware", _why_absent(device, types, sparse))


def judge_via_int8(device: Device, types: Types) -> Verdict:
    """For f64 or c128 that is to be built from int8 products. Its routes are theirs."""
    verdict = judge(device, INT8)
    if verdict.status == "reference":
        return judge(device, types)
    if verdict.status != "native":
        return verdict
    reason = f"{title(device)} builds {types.inputs} from {len(MODULI)} int8 products"
    return replace(verdict, status="split", reason=reason)


@lru_cache(maxsize=64)
def splits_f32(arch: Architecture) -> bool:
    """Whether it builds f32 from f16 products."""
    native = {types_of(row) for row in arch.instructions if row.native and not row.sparse}
    return _SLICE_TYPES in native and _PLAIN_F32 not in native


@lru_cache(maxsize=64)
def f32_widener(arch: Architecture) -> Instruction | None:
    """The f64 instruction that takes the f32 which slices do not suit, where one is as fast as
    ordinary f32 arithmetic."""
    fast = (
        row
        for row in arch.instructions
        if (row.a, row.family) == (DType.F64, "mma") and row.native and row.relative_rate >= 1 / 16
    )
    return next(fast, None)


def _why_absent(device: Device, types: Types, sparse: bool) -> str:
    native = [row for row in instructions_on(device, sparse=sparse) if row.native]
    wanted = "sparse " * sparse + types.inputs
    if not native and dense_instructions(device):
        return f"{title(device)} has no sparse instructions{_where(device, types, sparse)}"
    if not native:
        arch = _table.architecture(device.arch)
        siblings = arch is not None and bool(arch.instructions)
        aside = f", though other {device.arch} cards do" if siblings else ""
        return f"{title(device)} has no matrix unit{aside}"
    sums = {row.acc for row in native if (row.a, row.b) == types[:2]}
    if sums:
        options = " or ".join(sorted(sums))
        return f"{title(device)} sums {wanted} in {options}, not in {types.acc}"
    inputs = {row.a for row in native}
    inputs -= {DType.U8, DType.U4, DType.B1}  # variants that would only lengthen the sentence
    has = ", ".join(dtype for dtype in CANONICAL if dtype in inputs)
    elsewhere = _where(device, types, sparse)
    return f"{title(device)} has no {wanted} instruction; it has {has}{elsewhere}"


def _where(device: Device, types: Types, sparse: bool) -> str:
    """Which of the vendor's GPUs, or of its CPUs, have the types."""
    own = architecture_of(device)  # a driver may spell the vendor otherwise
    kind = own.vendor, own.backend
    siblings = [arch for arch in _table.architectures() if (arch.vendor, arch.backend) == kind]
    having = [
        arch.name
        for arch in siblings
        if any(
            row.native and row.sparse == sparse and types_of(row) == types
            for row in arch.instructions
        )
    ]
    if not having:
        return ""
    order = [arch.name for arch in siblings]
    wanted = "sparse " * sparse + types.inputs
    if order.index(having[0]) > order.index(device.arch):
        return f". {wanted} starts at {having[0]}"
    return f". {wanted} is on {', '.join(having)}"


def _flushes_some(row: Instruction, wide: DType, narrow: DType) -> bool:
    """Whether widening makes subnormals of some values, which the instruction takes as zero."""
    form = narrow.number_format
    least = form.min_exponent - (form.fraction_bits or 0)
    return wide != narrow and least < wide.number_format.min_exponent and row.numerics.flushes(wide)


def fallback_routes(device: Device, types: Types) -> list[tuple[Route, ...]]:
    """Other routes of no less accuracy, in tiers from best to worst."""
    types = types.real

    def widens(row: Instruction) -> bool:
        return (
            row.native
            and row.acc.is_float == types.acc.is_float
            and (row.acc is DType.F64) == (DType.F64 in types)
            and row.a.holds(types.a)
            and row.b.holds(types.b)
            and not (_flushes_some(row, row.a, types.a) or _flushes_some(row, row.b, types.b))
            and row.acc.holds(types.acc)
            and (row.acc == types.acc or row.acc.bits >= 32)
        )

    rows = [row for row in dense_instructions(device) if widens(row)]
    kinds = dict.fromkeys(types_of(row) for row in rows)
    tiers = [_routes("widened", (row for row in rows if types_of(row) == kind)) for kind in kinds]
    return [*tiers, (Route("vector"),)]


def parse_family(family: object) -> str:
    name = family.strip().lower() if isinstance(family, str) else ""
    name = {"mma.sync": "mma"}.get(name, name)
    if name not in FAMILIES:
        hint = did_you_mean(name, FAMILIES)
        raise InvalidValue(
            f"Unknown family {shown(family)}.{hint} Families: {', '.join(FAMILIES)}."
        )
    return name


def pinned_routes(
    device: Device, types: Types, pin: object, sparse: bool = False
) -> tuple[Route, ...]:
    """The routes through a family or an instruction that the user named, native or not."""
    if not isinstance(pin, str | Instruction):
        raise InvalidType(f"instruction={shown(pin)} is not a name. Give a family, such as 'mma'.")
    name, types = str(pin).strip().lower(), types.real
    splits = judge(device, types, sparse).status == "split"
    rows = matching(device, _SLICE_TYPES if splits else types, sparse)
    kind: Literal["native", "split"] = "split" if splits else "native"
    if name in FAMILIES or name == "mma.sync":
        family = [row for row in rows if row.family == parse_family(name)]
        routes = _routes(kind, [row for row in family if row.native] or family)
    else:
        routes = tuple(
            Route(kind, row, width)
            for row in rows
            for width in row.widths
            if row.with_width(width).name.lower() == name
        )
        if not routes and not _names_an_instruction(name):
            known = [*FAMILIES, *(row.name for row in rows)]
            raise InvalidValue(
                f"Unknown instruction {shown(pin)}.{did_you_mean(name, known)} "
                "Give a family, or a name from mc.instructions()."
            )
    if not routes:
        raise Unsupported(
            f"For {'sparse ' * sparse}{types.inputs} with {types.acc} sums, "
            f"{title(device)} has no {name}. {_other_pins(rows)}"
        )
    return routes


def _names_an_instruction(name: str) -> bool:
    family = name.partition(".")[0]
    return any(
        row.with_width(width).name.lower() == name
        for arch in _table.architectures()
        for row in arch.instructions
        if row.name.startswith(family)
        for width in row.widths
    )


def _other_pins(rows: Sequence[Instruction]) -> str:
    families = dict.fromkeys(f'instruction="{row.family}"' for row in rows)
    return f"Use {' or '.join(families)}, or leave it out." if rows else "Leave `instruction` out."


def nearest_types(device: Device, types: Types, sparse: bool = False) -> list[Types]:
    """The other types of the same kind that the unit takes, the most alike first."""

    def distance(dtype: DType) -> tuple[bool, int, bool]:
        return not dtype.holds(types.a), abs(dtype.bits - types.a.bits), dtype is DType.TF32

    kinds = COMPLEX if types.is_complex else CANONICAL
    alike = sorted((each for each in kinds if each.is_float == types.a.is_float), key=distance)
    options = (Types(each, each, default_accumulator(each)) for each in alike)
    return [each for each in options if each != types and judge(device, each, sparse).routes]


def refuse_complex(types: Types) -> None:
    """For the questions that are about one instruction."""
    if types.is_complex:
        raise Unsupported(
            f"No instruction takes {types.inputs}: mma computes it as one real product, with "
            f'four real terms for each complex one. Use dtype="{types.a.real}".'
        )


def bare_instructions(device: Device, types: Types, pin: object) -> list[Instruction]:
    """The native ones, or those that `pin` names, fastest first. There is at least one."""
    refuse_complex(types)
    verdict = judge(device, types)
    if verdict.status == "reference":
        raise Unsupported(
            "The device is the CPU reference, which has no matrix instructions. "
            "Name a GPU as the device, such as 'A100' or 'MI300X'. It need not be present."
        )
    if verdict.status == "split":
        has_tf32 = judge(device, Types(DType.TF32, DType.TF32, DType.F32)).routes
        raise Unsupported(
            f"No instruction of {title(device)} takes f32: mma builds it from f16 products. "
            f'Use dtype="{"tf32" if has_tf32 else "f16"}".'
        )
    routes = verdict.routes
    if pin is not None and verdict.status != "unknown":
        routes = pinned_routes(device, types, pin)
    if not routes:
        row = verdict.instruction
        remedy = f' To use it anyway, pass instruction="{row.family}".' if row else ""
        raise Unsupported(f"No: {verdict.reason}.{remedy}")
    return [route.instruction for route in routes if route.instruction]
