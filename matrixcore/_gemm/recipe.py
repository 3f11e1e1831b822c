"""How a GEMM will be computed, as plain data.

The launcher, the cost model and `explain` all read a recipe, and none of them plans again.
"""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, TypeAlias

from matrixcore._dtypes import BlockFormatName, DType
from matrixcore._gemm.decomposition import DECOMPOSITIONS, Decomposition
from matrixcore._gemm.problem import Problem, Types
from matrixcore._table import Instruction
from matrixcore._util import round_up

if TYPE_CHECKING:
    from matrixcore._gemm.schedule import TileSchedule

# How an operand reaches the kernel: as it lies, copied to an aligned layout, converted to another
# type, cut into f16 slices, decoded from quantised weights, or put in their order of K.
Preparation: TypeAlias = Literal["none", "repack", "convert", "split", "decode", "gather"]


@dataclass(frozen=True)
class Route:
    """The arithmetic that will compute the GEMM.

    `native`: the instruction takes the types as they are. `split`: f32 from f16 slices. `widened`:
    the instruction takes wider types, exactly. `vector`: SIMT cores.

    >>> from matrixcore.backend import Route
    >>> Route("vector").instruction is None
    True
    """

    kind: Literal["native", "split", "widened", "vector", "reference"]
    instruction: Instruction | None = None
    pinned_width: int | None = None  # the N that the user named, where the instruction has many
    block_format: BlockFormatName | None = None  # whose scales the instruction is to apply

    def mma_types(self, types: Types) -> Types:
        """What the instruction, or the SIMT cores, multiply a problem of `types` in."""
        if row := self.instruction:
            return Types(row.a, row.b, row.acc)
        each = DType.F64 if DType.F64 in types else DType.F32 if types.acc.is_float else DType.I32
        return Types(each, each, each)


@dataclass(frozen=True)
class Refusal:
    """Why a backend has no kernel for a route, as a phrase.

    >>> from matrixcore.backend import Refusal
    >>> Refusal("it has no f64 kernel").reason
    'it has no f64 kernel'
    """

    reason: str


@dataclass(frozen=True)
class Tile:
    """The output tile that a CTA computes, and how its mainloop walks K.

    >>> from matrixcore.backend import Tile
    >>> Tile(128, 128, 32, stages=3, warps_m=2, warps_n=2).is_whole_product
    False
    """

    m: int
    n: int
    k: int  # the K block: elements in one pipeline stage
    stages: int
    warps_m: int  # warps (for wgmma, warpgroups) that share the tile, along M and N
    warps_n: int
    pingpong: bool = False  # two tiles alternate, so that each one's epilogue is hidden
    blocks_per_unit: int = 1
    warps_k: int = 1  # teams of those warps, which take the K blocks in turn

    @property
    def is_whole_product(self) -> bool:
        """With a single stage there is no mainloop: M, N and K must all lie within the tile."""
        return self.stages == 1


@dataclass(frozen=True)
class Feed:
    """Operand preparation: how the kernel gets one operand.

    >>> from matrixcore.backend import Feed
    >>> Feed("repack").k_major
    True
    """

    preparation: Preparation = "none"
    k_major: bool = True  # K is contiguous in what the kernel reads; otherwise it is MN-major


@dataclass(frozen=True)
class Recipe:
    """One way to compute a problem: a kernel family, its route and its tile.

    >>> from matrixcore.backend import Recipe, Route
    >>> print(Recipe("mine", Route("vector"), split_k=4))
    mine, K in 4 parts
    """

    kernel: str  # the backend's name for the kernel family
    route: Route
    tile: Tile | None = None
    swapped: bool = False  # computes out.T = b.T @ a.T; `tile`, `a` and `b` describe that GEMM
    a: Feed = Feed()
    b: Feed = Feed()
    pieces: int = 1  # f16 slices of each f32
    promote_every: int | None = None  # the span of K after which accumulators are added in f32
    split_k: int = 1
    cluster: tuple[int, int] = (1, 1)  # CTAs along M and N, which multicast their loads
    block_scaled: bool = False  # each promotion multiplies by the scales of its K block
    channel_step: int = 0  # in a convolution, each tap's channels are padded to a multiple of this
    # Stream-K: so many of the clusters' tiles have their K blocks shared among so many clusters.
    stream_k: tuple[int, int] = (0, 0)
    fuses_gate: bool = (
        False  # its tiles pair the halves of N. Otherwise a gate is a pass of its own
    )

    @property
    def instruction(self) -> Instruction | None:
        return self.route.instruction

    @property
    def decomposition(self) -> Decomposition | None:
        return DECOMPOSITIONS.get(self.pieces)

    @property
    def products_per_term(self) -> int:
        """How many products of slices stand for one of the user's."""
        return self.pieces * (self.pieces + 1) // 2

    @property
    def is_sparse(self) -> bool:
        return self.instruction is not None and self.instruction.sparse

    def padded_k(self, problem: Problem) -> int:
        """The K that the kernel walks."""
        layout = problem.b.quantized or problem.a.quantized
        if layout and "gather" in (self.a.preparation, self.b.preparation):
            return layout.reordered_k
        if not (problem.convolution and self.channel_step):
            return problem.k
        return problem.convolution.taps * round_up(problem.convolution.channels, self.channel_step)

    def __str__(self) -> str:
        parts = [self.kernel]
        if tile := self.tile:
            parts = [f"{self.kernel} {tile.m}×{tile.n}×{tile.k}"]
            parts += [f"{tile.stages} stages"] * (tile.stages > 1)
            parts += ["ping-pong"] * tile.pingpong
            parts += [f"K among {tile.warps_k} teams"] * (tile.warps_k > 1)
            parts += ["half an SM"] * (self.kernel == "wgmma" and tile.blocks_per_unit == 2)
        parts += ["operands swapped"] * self.swapped
        parts += [f"cluster {self.cluster[0]}×{self.cluster[1]}"] * (self.cluster != (1, 1))
        parts += [f"K in {self.split_k} parts"] * (self.split_k > 1)
        parts += ["stream-K, {} tiles on {}".format(*self.stream_k)] * any(self.stream_k)
        return ", ".join(parts)


@dataclass(frozen=True)
class Kernel:
    """A self-contained source and its entry point.

    >>> from matrixcore.backend import Kernel
    >>> Kernel("gemm", "__global__ void gemm() {}")
    Kernel('gemm')
    """

    name: str
    source: str

    def __repr__(self) -> str:
        return f"Kernel({self.name!r})"


@dataclass(frozen=True, repr=False)
class Step:
    """One kernel launch, or one thing that the host does.

    >>> from matrixcore.backend import Step
    >>> print(Step("multiply", blocks=132, threads=256))
    multiply
    """

    description: str
    kernel: Kernel | None = None
    blocks: int = 0
    threads: int = 0
    shared_bytes: int = 0
    cluster: int = 1
    arguments: object = None

    def __str__(self) -> str:
        return self.description

    def __repr__(self) -> str:
        return f"Step({self.description!r})"


@dataclass(frozen=True)
class Schedule:
    """The steps that carry out a recipe, and the workspace that they share.

    >>> from matrixcore.backend import Schedule, Step
    >>> Schedule((Step("repack a"), Step("multiply")), workspace_bytes=4096).steps[0]
    Step('repack a')
    """

    steps: tuple[Step, ...] = ()
    workspace_bytes: int = 0
    tiles: "TileSchedule | None" = field(default=None, compare=False, repr=False)
