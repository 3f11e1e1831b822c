"""From a problem to the cheapest recipe."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from operator import attrgetter
from typing import NamedTuple

from matrixcore._errors import Unsupported
from matrixcore._gemm.complex_product import ComplexProduct
from matrixcore._gemm.problem import Problem
from matrixcore._gemm.recipe import Recipe, Refusal, Schedule
from matrixcore._gemm.residue_product import int8_gemm
from matrixcore._gemm.routes import INT8, Verdict, judge, pinned_routes
from matrixcore._kernels.limits import beyond_limits
from matrixcore._kernels.recipes import SKINNY_TOKENS, shortlist_length
from matrixcore._planner import complex_passes
from matrixcore._planner.cost import Estimate, estimate
from matrixcore._planner.offers import LATER_FAMILY, assess, fallback_offers, family_of, offers
from matrixcore._planner.refusals import refuse
from matrixcore._planner.residue_passes import seconds_via_int8
from matrixcore._runtime.protocol import Program, undeclared_features
from matrixcore._runtime.registry import backend_of, registry, runtime_of
from matrixcore._table.devices import REFERENCE_ARCH, Device, title
from matrixcore._util import round_up

_ASYNCHRONOUS_FAMILIES = ("wgmma", "tcgen05")
_LONG_K = 512
_RIVALS = 24  # from a family that makes a shortlist
_SMALL_TILE = 64  # the side of the warp-level kernels' smallest


class Candidate(NamedTuple):
    recipe: Recipe
    estimate: Estimate


@dataclass(frozen=True)
class Decision:
    """A recipe for one problem on one device."""

    device: Device
    problem: Problem
    recipes: tuple[Recipe, ...]  # those that were weighed, with the pick first
    asked: tuple[object, bool] | None = None  # the pin and `fallback`, unless a recipe was forced
    complex_product: ComplexProduct | None = None  # of which `problem` is the real GEMM
    via_int8: Problem | None = None  # the f64 GEMM, in each of whose rounds `problem` is run

    @property
    def recipe(self) -> Recipe:
        return self.recipes[0]

    @cached_property
    def priced(self) -> tuple[Candidate, ...]:
        return self._priced(self.recipes)

    def _priced(self, recipes: Iterable[Recipe]) -> tuple[Candidate, ...]:
        found = _priced(self.device, self.problem, recipes)
        if whole := self.via_int8:
            found = tuple(
                Candidate(x, cost._replace(seconds=seconds_via_int8(self.device, whole, cost[0])))
                for x, cost in found
            )
        if not self.complex_product:
            return found
        more = complex_passes.passes_seconds(self.device, self.complex_product)
        return tuple(Candidate(x, cost._replace(seconds=cost.seconds + more)) for x, cost in found)

    @cached_property
    def candidates(self) -> tuple[Candidate, ...]:
        """The pick and its rivals, cheapest first. To decide, far fewer are priced."""
        if self.asked is None:
            return self.priced
        recipes = on_offer(self.device, self.problem, *self.asked, _RIVALS)
        rivals = self._priced(x for x in recipes if x != self.recipe)
        return self.priced[0], *rivals

    @cached_property
    def schedule(self) -> Schedule:
        if self.problem.is_empty:
            return Schedule()
        backend, asked = backend_of(self.device), (self.device, self.problem, self.recipe)
        schedule = backend.schedule(self.device, self.via_int8 or self.problem, self.recipe)
        if self.complex_product:
            schedule = complex_passes.with_passes(self.device, self.complex_product, schedule)
        if schedule.tiles or not self.recipe.tile:
            return schedule
        return replace(schedule, tiles=backend.tile_schedule(*asked))

    def load(self) -> Program:
        if product := self.complex_product:
            real = replace(self, complex_product=None).load()
            return complex_passes.program_with_passes(self.device, product, real)
        problem = self.via_int8 or self.problem
        return runtime_of(self.device).load(problem, self.recipe, self.schedule)


def _recipes(device: Device, problem: Problem, pin: object, fallback: bool) -> list[Recipe]:
    if pin is not None:
        types = INT8 if problem.via else problem.types
        routes = pinned_routes(device, types, pin, problem.is_sparse)
        if isinstance(pinned := offers(device, problem, routes), Refusal):
            raise Unsupported(
                f"matrixcore has no kernel for {pin} on {title(device)}: {pinned.reason}. "
                "Leave `instruction` out."
            )
        return pinned
    verdict, recipes = assess(device, problem)
    once_fell_back = problem.reproducible and any(
        family_of(x.route) == LATER_FAMILY for x in recipes
    )
    if (not recipes or once_fell_back) and fallback and verdict.status != "unknown":
        recipes = fallback_offers(device, problem) or recipes
    if not recipes:
        if (fallback or verdict.status == "no_kernel") and (limit := beyond_limits(problem)):
            raise Unsupported(
                f"Too large for {title(device)}: {limit.reason}. "
                "What would work: multiplying it in smaller blocks."
            )
        backend = registry().backends.get(device.backend)
        lack = backend and undeclared_features(backend, problem)
        if fallback and verdict.status == "no_hardware" and lack:
            verdict = Verdict("no_kernel", f"{verdict.reason}, and {lack.reason}")
        raise refuse(device, problem, verdict)
    return recipes


def on_offer(
    device: Device, problem: Problem, pin: object, fallback: bool, length: int | None
) -> list[Recipe]:
    """With shortlists of this length. None asks for every schedule that was weighed."""
    before = shortlist_length.set(length)
    try:
        return _recipes(device, problem, pin, fallback)
    finally:
        shortlist_length.reset(before)


def _priced(device: Device, problem: Problem, recipes: Iterable[Recipe]) -> tuple[Candidate, ...]:
    candidates = [Candidate(recipe, estimate(device, problem, recipe)) for recipe in recipes]
    return tuple(sorted(candidates, key=attrgetter("estimate.seconds")))


def _ranked(device: Device, problem: Problem, recipes: Sequence[Recipe]) -> tuple[Recipe, ...]:
    """Cheapest first. A lone recipe needs no price."""
    if len(recipes) == 1:
        return (recipes[0],)
    return tuple(each.recipe for each in _priced(device, problem, recipes))


def _is_lean(problem: Problem, recipe: Recipe) -> bool:
    """Whether it copies neither operand, and computes little more padding than small tiles do."""
    if not (recipe.tile and recipe.a.preparation == recipe.b.preparation == "none"):
        return False
    m, n = (problem.n, problem.m) if recipe.swapped else (problem.m, problem.n)
    padded = round_up(m, recipe.tile.m) * round_up(n, recipe.tile.n)
    return padded <= 1.5 * round_up(m, _SMALL_TILE) * round_up(n, _SMALL_TILE)


def _by_fastest_family(device: Device, problem: Problem) -> Decision | None:
    """The decision, if the fastest instruction is an asynchronous MMA and K is long.

    Warp-level MMAs are slower in every K block. They win only where too few K blocks pay for
    filling the pipeline, by cheaper copies of the operands, by tiles that fit better, or by
    decoding weights for a few tokens. The asynchronous kernels for convolutions and block scales
    have too few tiles to rule that out.
    """
    verdict = judge(device, problem.types, problem.is_sparse)
    if verdict.status != "native" or problem.k < _LONG_K or problem.reproducible:
        return None
    if problem.b.quantized and problem.m <= SKINNY_TOKENS:
        return None
    family = family_of(verdict.routes[0])
    has_few_tiles = problem.convolution or problem.has_block_scales or problem.block_format
    if family not in _ASYNCHRONOUS_FAMILIES or has_few_tiles:
        return None
    if isinstance(recipes := offers(device, problem, verdict.routes[:1]), Refusal):
        return None
    ranked = _ranked(device, problem, recipes)
    if not _is_lean(problem, ranked[0]):
        others = offers(device, problem, (x for x in verdict.routes if family_of(x) != family))
        if not isinstance(others, Refusal):
            ranked = (*_ranked(device, problem, [ranked[0], *others]), *ranked[1:])
    return Decision(device, problem, ranked, (None, False))


@lru_cache(maxsize=512)
def decide(device: Device, problem: Problem, pin: object, fallback: bool) -> Decision:
    """Pick a recipe by the cost model. Nothing is timed, so the pick is the same on every run."""
    if problem.types.is_complex:
        on_offer(device, problem, pin, fallback, 1)  # so that a refusal names the complex types
        product = complex_passes.product_on(device, problem)
        return replace(decide(device, product.real, pin, fallback), complex_product=product)
    if problem.via and device.arch != REFERENCE_ARCH:
        if fallback and pin is None and not assess(device, problem)[1]:
            return decide(device, replace(problem, via=None), pin, fallback)
        on_offer(device, problem, pin, False, 1)
        return replace(decide(device, int8_gemm(problem), pin, False), via_int8=problem)
    if pin is None and (decision := _by_fastest_family(device, problem)):
        return decision
    recipes = _recipes(device, problem, pin, fallback)
    return Decision(device, problem, _ranked(device, problem, recipes), (pin, fallback))


def with_recipe(decision: Decision, recipe: Recipe) -> Decision:
    """The same problem with a recipe that the model did not pick, for tests and sweeps."""
    return replace(decision, recipes=(recipe,), asked=None)
