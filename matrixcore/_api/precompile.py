"""`precompile`."""

from collections.abc import Iterable, Sequence, Set
from pathlib import Path
from typing import NamedTuple, SupportsIndex

from matrixcore._dtypes import DType
from matrixcore._errors import CompileError, InvalidType, InvalidValue, Unsupported, shown
from matrixcore._gemm.lower import problem_of
from matrixcore._gemm.ops import Op, OrderName, parse_layout
from matrixcore._gemm.quantized_format import WEIGHT_FORMATS, WeightFormat, parse_weight_format
from matrixcore._gemm.recipe import Kernel
from matrixcore._gemm.routes import fallback_routes, judge
from matrixcore._kernels.family import KernelFamilies
from matrixcore._kernels.reach import Calls, reachable
from matrixcore._parsing import integers, parse_flag, parse_optional_flag
from matrixcore._planner.search import decide
from matrixcore._runtime.kernel_cache import cache_folder
from matrixcore._runtime.registry import registry
from matrixcore._runtime.selection import falls_back, resolve_device
from matrixcore._table.devices import Device, architecture_of

_MOST_WIDTHS = 1024
_WIDEST = 2**31 - 1
_MOST_JOBS = 256
_USUAL_SIZE = 256


class Precompiled(NamedTuple):
    """What `precompile` did.

    >>> import matrixcore as mc
    >>> listed = mc.precompile("f64", device="A100", dry_run=True)
    >>> "mc_convert" in listed.kernels, listed.compiled, listed.compiler
    (True, 0, None)
    """

    device: Device
    kernels: tuple[str, ...]  # the names of all that the calls can need
    compiled: int = 0  # of those, how many were not in the cache
    compiler: str | None = None  # which must be the same at run time; None if none is needed
    folder: Path | None = None


def _parse_widths(widths: object) -> tuple[int, ...]:
    if widths is None:
        return ()
    given = widths if isinstance(widths, Iterable) else [widths]
    try:
        sizes = integers(iter(given) if isinstance(given, Set) else given, _MOST_WIDTHS)
    except TypeError:
        raise InvalidType(
            f"Cannot read widths={shown(widths)}. Give the sizes that N and K can have, such as "
            "[4096, 11008]."
        ) from None
    if not 0 < len(sizes) <= _MOST_WIDTHS or not all(0 < each <= _WIDEST for each in sizes):
        raise InvalidValue(
            f"Cannot use widths={shown(widths)}. Give 1 to {_MOST_WIDTHS} sizes from 1 to "
            "2**31 - 1, or leave it out to cover every size."
        )
    return tuple(sorted(set(sizes)))


def _parse_jobs(jobs: object) -> int | None:
    try:
        (count,) = (None,) if jobs is None else integers([jobs], 1)
    except TypeError:
        raise InvalidType(
            f"jobs={shown(jobs)} is not an integer. Give a count of threads."
        ) from None
    if count is not None and not 0 < count <= _MOST_JOBS:
        raise InvalidValue(f"Cannot use jobs={shown(jobs)}. Give 1 to {_MOST_JOBS} threads.")
    return count


def _parse_codes(weights: object) -> frozenset[DType]:
    if weights is None:
        return frozenset()
    names = weights if isinstance(weights, Iterable) and not isinstance(weights, str) else [weights]
    return frozenset(WEIGHT_FORMATS[parse_weight_format(each)].code for each in names)


def _why_not(device: Device) -> Unsupported:
    if device.backend == "opencl":
        return Unsupported(
            f"Nothing can be compiled ahead for {device}: an OpenCL driver compiles for a present "
            "device, and keeps its own cache. Make your calls once at start-up instead."
        )
    return Unsupported(
        f"Nothing can be compiled ahead for {device}: its backend does not do that. Name the "
        "GPU or Xeon that will run the kernels as the device, such as 'H100', 'MI300X' or "
        "'Sapphire Rapids'. It need not be present."
    )


def _calls(device: Device, op: Op, widths: Sequence[int], fused: bool, fallback: bool) -> Calls:
    """Those that are like `op`, but for their sizes. It raises where `mma` would."""

    def families_at(k: int) -> set[str]:
        sized = Op((1, 1, k), op.dtype, acc=op.acc, sparse=op.sparse, reproducible=True)
        candidates = decide(device, problem_of(sized, device), None, fallback).candidates
        return {x.recipe.instruction.family for x in candidates if x.recipe.instruction}

    decision = decide(device, problem := problem_of(op, device), None, fallback)
    types = decision.problem.types
    routes = judge(device, types, op.sparse).routes
    if decision.via_int8:  # whose GEMM is bare and K-major, and has sizes of its own
        is_complex = problem.types.is_complex
        return Calls(types, routes, (), 0, False, None, is_complex=is_complex, is_via_int8=True)
    if fallback and not op.sparse:
        routes += tuple(route for tier in fallback_routes(device, types) for route in tier)
    # A reproducible call's arithmetic depends on no size but K, and so does its family.
    is_settled = op.reproducible and widths and not fallback
    families = frozenset(x for k in widths for x in families_at(k)) if is_settled else None
    mn_major = 2 if 1 in widths else (op.layout[0] == "col") + (op.layout[1] == "row")
    calls = Calls(types, routes, tuple(widths), mn_major, fused, families)
    if not problem.types.is_complex:
        return calls
    # The real GEMM has the same or twice the sizes, and its operands may lie either way.
    return calls._replace(widths=(*widths, *(2 * x for x in widths)), mn_major=2, is_complex=True)


def precompile(
    *dtypes: object,
    device: object = None,
    acc: object = None,
    widths: Iterable[SupportsIndex] | SupportsIndex | None = None,
    layout: tuple[OrderName, OrderName] | None = None,
    fused: bool = True,
    reproducible: bool = False,
    sparse: bool = False,
    fallback: bool | None = None,
    jobs: int | None = None,
    progress: bool = True,
    dry_run: bool = False,
    weights: WeightFormat | Iterable[WeightFormat] | None = None,
    via: object = None,
) -> Precompiled:
    """Compile into the cache on disk every kernel that calls on these types can need.

    That holds for any sizes, batch, alignment and output type. The device may be described, so no
    GPU is needed. To compile less, promise that N and K are among `widths`, that the operands have
    one `layout`, that no call is `fused` with a scale, an activation or groups, or that every call
    is `reproducible`. `sparse` is for calls on 2:4 matrices, and `fallback` for calls that permit
    one. `weights` adds the calls on `Quantized` weights of one format, or of several. `via` is
    for calls that pass it.

    `jobs` threads compile, and `progress` shows them on standard error. `dry_run` only lists the
    kernels, and needs no compiler.

    >>> import matrixcore as mc
    >>> every = mc.precompile("bf16", device="A100", dry_run=True)
    >>> linear = mc.precompile("bf16", device="A100", layout=("row", "col"), dry_run=True)
    >>> set(linear.kernels) < set(every.kernels)
    True
    """
    # A list of two would pass for A's and B's types, and the calls on each would not be covered.
    if not dtypes or any(isinstance(each, list | Set) for each in dtypes):
        raise InvalidType(
            'Give each type as an argument of its own, as in precompile("bf16", "e4m3"). '
            "A tuple is a pair, for A and B."
        )
    sizes, threads, codes = _parse_widths(widths), _parse_jobs(jobs), _parse_codes(weights)
    orders = parse_layout(("col", "row") if layout is None else layout)  # which reach the most
    shape = (_USUAL_SIZE,) * 3
    ops = [
        Op(shape, each, acc=acc, layout=orders, sparse=sparse, reproducible=reproducible, via=via)
        for each in dtypes
    ]
    fallback = falls_back(parse_optional_flag("fallback", fallback))
    fused = parse_optional_flag("fused", fused) is not False
    progress, dry_run = parse_flag("progress", progress), parse_flag("dry_run", dry_run)

    target = resolve_device(device)
    backend = registry().backends.get(target.backend)
    if backend is None or not (
        isinstance(backend, KernelFamilies) or backend.fixed_kernels(target)
    ):
        raise _why_not(target)
    every = [_calls(target, op, sizes, fused, fallback)._replace(codes=codes) for op in ops]

    def kernels_for(calls: list[Calls]) -> Sequence[Kernel]:
        if isinstance(backend, KernelFamilies):
            return reachable(backend, architecture_of(target), calls)
        return backend.fixed_kernels(target)

    if dry_run:
        return Precompiled(target, tuple(each.name for each in kernels_for(every)))

    compiler, folder = backend.compiler(target), cache_folder()
    assert compiler
    if folder is None:
        raise CompileError(
            "There is no kernel cache to compile into. Set MATRIXCORE_CACHE_DIR to a folder that "
            "you can write to. Its `kernels` folder must be yours, and writable by nobody else."
        )
    every = [x._replace(routes=tuple(filter(compiler.can_build, x.routes))) for x in every]
    kernels = kernels_for(every)
    from matrixcore._runtime.compiling import compile_all  # its thread pool is slow to import

    compiled = compile_all(compiler, kernels, threads, progress)
    needed = compiler.name if compiler.is_needed_to_load else None
    return Precompiled(target, tuple(x.name for x in kernels), compiled, needed, folder)
