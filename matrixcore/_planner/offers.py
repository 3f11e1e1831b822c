"""The recipes that a device's backend has for a problem."""

from collections.abc import Iterable
from dataclasses import replace

from matrixcore._gemm.block_formats import applies_scales, judge_named
from matrixcore._gemm.problem import Problem
from matrixcore._gemm.recipe import Recipe, Refusal, Route
from matrixcore._gemm.routes import Verdict, fallback_routes, judge, judge_via_int8
from matrixcore._planner import complex_passes
from matrixcore._runtime.protocol import Backend, undeclared_features
from matrixcore._runtime.registry import backend_of, registry
from matrixcore._table import Instruction
from matrixcore._table.devices import Device

# Release 1 had no kernels for it, and `reproducible=True` keeps the bits of any call that ran then.
LATER_FAMILY = "tcgen05"
_withdrawn: set[tuple[object, ...]] = set()


def family_of(route: Route) -> str | None:
    return route.instruction.family if route.instruction else None


def _withdrawal(device: Device, row: Instruction) -> tuple[object, ...]:
    """The same at any width, and with the operands swapped."""
    return device.spec, row.spelling, frozenset((row.a, row.b)), row.acc


def withdraw(device: Device, row: Instruction) -> None:
    """Plan no more with an instruction whose kernel failed on this device."""
    _withdrawn.add(_withdrawal(device, row))


def offers(device: Device, problem: Problem, routes: Iterable[Route]) -> list[Recipe] | Refusal:
    """The backend's recipes for the fastest instruction of each family that it can use.

    Families may round differently, so a reproducible problem gets only the first.
    """
    if (backend := registry().backends.get(device.backend)) is None:
        return Refusal(f"the {device.backend} backend is not installed")
    if refusal := undeclared_features(backend, problem):
        return refusal
    if problem.types.is_complex:
        product = complex_passes.product_on(device, problem)
        return complex_passes.beyond_passes(device, product) or offers(device, product.real, routes)
    # For plain arrays, release 1 had other instructions, whose bits `reproducible=True` keeps.
    has_ones = problem.block_format and not (problem.needs_block_format or problem.reproducible)
    if problem.needs_block_format or (has_ones and "block formats" in backend.features):
        routes = tuple(routes)
        scaled = _offers_with_scales(backend, device, problem, routes)
        if problem.needs_block_format or not isinstance(scaled, Refusal):
            return scaled
    return _offers_of(backend, device, problem, routes)


def _offers_with_scales(
    backend: Backend, device: Device, problem: Problem, routes: tuple[Route, ...]
) -> list[Recipe] | Refusal:
    """Through those of the routes that apply the scales of the problem's block-scaled format."""
    name = problem.block_format
    assert name
    scaled = [
        replace(route, block_format=name)
        for route in routes
        if route.kind == "reference" or applies_scales(device.arch, route.instruction, name)
    ]
    if not scaled:
        return Refusal(f"that instruction does not apply {name}'s scales")
    return _offers_of(backend, device, problem, scaled)


def _offers_of(
    backend: Backend, device: Device, problem: Problem, routes: Iterable[Route]
) -> list[Recipe] | Refusal:
    recipes: list[Recipe] = []
    refusals: list[Refusal] = []
    served: set[str | None] = set()
    if problem.reproducible:
        routes = sorted(routes, key=lambda route: family_of(route) == LATER_FAMILY)
    for route in routes:
        family = family_of(route)
        if family in served or (served and problem.reproducible):
            continue
        if _withdrawn and (row := route.instruction) and _withdrawal(device, row) in _withdrawn:
            refusals.append(Refusal(f"the one for {row} failed its self-test"))
            continue
        answer = backend.plans(device, problem, route)
        if isinstance(answer, Refusal):
            refusals.append(answer)
        elif answer:
            recipes += answer
            served.add(family)
    return recipes or next(iter(refusals), Refusal(f"the {device.backend} backend offers none"))


def assess(
    device: Device, problem: Problem, verdict: Verdict | None = None
) -> tuple[Verdict, list[Recipe]]:
    """The hardware's verdict, amended by what this installation can run, and the recipes."""
    if verdict is None and problem.needs_block_format:
        verdict = judge_named(device, problem.block_format, problem.types)
    if verdict is None and problem.via:
        verdict = judge_via_int8(device, problem.types)
    verdict = verdict or judge(device, problem.types, problem.is_sparse)
    if not verdict.routes:
        return verdict, []
    recipes = offers(device, problem, verdict.routes)
    if isinstance(recipes, Refusal):
        reason = f"{verdict.reason}, but matrixcore has no kernel for it: {recipes.reason}"
        return Verdict("no_kernel", reason, instruction=verdict.instruction), []
    if lacking := what_is_missing(device):
        return Verdict("unavailable", lacking, instruction=verdict.instruction), recipes
    return verdict, recipes


def what_is_missing(device: Device) -> str | None:
    lacking = None if device.kind == "described" else backend_of(device).missing(device)
    return lacking and f"{device} cannot compute: {lacking}"


def fallback_offers(device: Device, problem: Problem) -> list[Recipe]:
    if problem.is_sparse or problem.needs_block_format:
        return []
    problem = replace(problem, via=None) if problem.via else problem
    for tier in fallback_routes(device, problem.types):
        routes = (x for x in tier if not (problem.reproducible and family_of(x) == LATER_FAMILY))
        if not isinstance(recipes := offers(device, problem, routes), Refusal):
            return recipes
    return []
