"""The science suite: complex products, f64 through int8, contractions, and JAX."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from matrixcore._gemm.ops import Op
from matrixcore._tools.bench.random_suite import Draw
from matrixcore._tools.bench.suite import Target

JAX_PRODUCTS = 6
PEERS = {"einsum": "torch.einsum", "jax": "mma on PyTorch's tensors"}
_ATTENTION = (
    "bhqd,bhkd->bhqk",  # scores
    "bqhd,bkhd->bhqk",  # the same, as a projection leaves the heads
    "bhqk,bkhd->bqhd",  # the values' mix
    "bqghd,bkgd->bghqk",  # groups of heads that share their keys
    "bqm,mhd->bqhd",  # into the heads
    "bqhd,hdm->bqm",  # and out of them
)
_PRODUCTS = ("mk,kn->mn", "mk,nk->mn", "km,kn->mn")
# In capitals a bond, w and x an operator's bond, p and q a site, and the rest orbitals.
_NETWORKS = (
    "ApB,BqC->ApqC",  # two sites of a matrix product state
    "AwB,BpC->AwpC",  # an environment takes in a site
    "AwpC,wpqx->AqxC",  # and then its operator
    "AqxC,AqD->DxC",  # and then the site's conjugate
    "ijcd,abcd->ijab",  # coupled cluster's ladder term
    "ikac,kbcj->ijab",  # and its ring term, for which both operands are copied
)


class Job(NamedTuple):
    """A product to time. With subscripts it is a contraction, and `op` has only its types."""

    group: str
    op: Op
    subscripts: str = ""
    shapes: tuple[tuple[int, ...], ...] = ()


def _contraction(
    group: str, subscripts: str, sizes: dict[str, int], dtype: str, via: str | None = None
) -> Job:
    terms = subscripts.partition("->")[0].split(",")
    shapes = tuple(tuple(sizes[index] for index in term) for term in terms)
    return Job(group, Op((1, 1, 1), dtype, out_dtype=dtype, via=via), subscripts, shapes)


def _complex(dtype: str, draw: Draw) -> Iterable[Job]:
    for subscripts in 2 * _PRODUCTS:
        sizes = {index: draw.between(3072, 6144) for index in "mnk"}
        yield _contraction(dtype, subscripts, sizes, dtype)


def _via_int8(draw: Draw) -> Iterable[Job]:
    for subscripts in _PRODUCTS:
        sizes = {index: draw.between(7680, 8704) for index in "mnk"}
        yield _contraction("via-i8", subscripts, sizes, "f64", "i8")


def _attention(draw: Draw) -> Iterable[Job]:
    for subscripts in _ATTENTION:
        tokens, heads, width = (
            draw.between(256, 2048, 64),
            draw.one_of((16, 32)),
            draw.one_of((64, 128)),
        )
        sizes = {"b": draw.between(1, 8), "q": tokens, "k": tokens, "d": width, "m": heads * width}
        sizes |= {"g": heads // 4, "h": 4} if "g" in subscripts else {"h": heads}
        yield _contraction("attention", subscripts, sizes, "bf16")


def _networks(draw: Draw) -> Iterable[Job]:
    for dtype in ("f32", "f64"):
        for subscripts in _NETWORKS:
            ranges = {
                "ABCD": (256, 1536),
                "wx": (3, 12),
                "pq": (2, 4),
                "ijk": (12, 40),
                "abcd": (48, 112),
            }
            sizes: dict[str, int] = {}
            for indices, (least, most) in ranges.items():
                sizes |= dict.fromkeys(indices, draw.between(least, most))
            yield _contraction("networks", subscripts, sizes, dtype)


def _in_jax(draw: Draw) -> Iterable[Job]:
    for _ in range(JAX_PRODUCTS):
        shape = draw.between(512, 8192), draw.width(), draw.width()
        yield Job("jax", Op(shape, "bf16", out_dtype="bf16", layout=("row", "col")))


class Class(NamedTuple):
    draw: Callable[[Draw], Iterable[Job]]
    measure: str  # a function of science_jobs.py, which cannot be imported without PyTorch
    target: Target


CLASSES = {
    "c64": Class(partial(_complex, "c64"), "measure_contraction", Target(3.0)),
    "c128": Class(partial(_complex, "c128"), "measure_contraction", Target(0.95)),
    "via-i8": Class(_via_int8, "measure_contraction", Target(1.3)),
    "attention": Class(_attention, "measure_contraction", Target(1.0)),
    "networks": Class(_networks, "measure_contraction", Target(1.0)),
    "jax": Class(_in_jax, "measure_in_jax", Target(0.95)),
}
CLASS_TARGETS = {name: each.target for name, each in CLASSES.items()}


def drawn(seed: int, names: Iterable[str]) -> list[Job]:
    """The jobs of these classes. A class's do not depend on which others run."""
    return [job for name in names for job in CLASSES[name].draw(Draw(seed, name))]
