"""The portable kernel's wrappers for `mma.sync` and WMMA."""

from dataclasses import replace
from itertools import count
from pathlib import Path

from matrixcore.backend import Device, DType, Instruction, Problem, Recipe, Refusal, Route, Tile
from matrixcore.backend._toolkit import (
    MULTIPLY,
    Architecture,
    MmaAtom,
    Policies,
    Portable,
    architecture_of,
    atom_shape,
    in_bytes,
    types_of,
    words_of,
)

FOLDER = Path(__file__).with_name("csrc")
_PTX_TYPES = {DType.I8: "s8", DType.U8: "u8", DType.I4: "s4", DType.I32: "s32"}
_CONSTRAINTS = {DType.F32: "f", DType.F64: "d"}


def label_of(instruction: Instruction) -> str:
    return instruction.name.replace(".", "_").replace("-", "_")


def register_lists(*sizes: int) -> list[str]:
    """PTX operand lists that number their registers in one sequence: "{%0, %1}", "{%2}"."""
    numbers = count()
    return [f"{{{', '.join(f'%{next(numbers)}' for _ in range(size))}}}" for size in sizes]


def operands(constraint: str, array: str, size: int) -> str:
    return ", ".join(f'"{constraint}"({array}[{index}])' for index in range(size))


def acc_constraint(row: Instruction) -> str:
    return _CONSTRAINTS.get(row.acc, "r")


def _input_constraint(row: Instruction) -> str:
    return "d" if row.a is DType.F64 else "r"


def _multiply(row: Instruction, spelling: str, words: tuple[int, int, int]) -> str:
    d, a, b = register_lists(words[2], words[0], words[1])
    inputs = _input_constraint(row)
    return (
        f"{MULTIPLY} {{\n"
        f'    asm volatile("{spelling} {d}, {a}, {b}, {d};"\n'
        f"        : {operands('+' + acc_constraint(row), 'd', words[2])}\n"
        f"        : {operands(inputs, 'a', words[0])}, {operands(inputs, 'b', words[1])});\n"
        "  }\n"
    )


def _sparse_atom(row: Instruction) -> MmaAtom | Refusal:
    """A lane's fifth word of A holds the positions."""
    if row.shape[2] * row.a.bits != 512:
        return Refusal("the 2:4 kernel uses the longest sparse instruction")
    d, a, b = register_lists(4, 4, 4)
    multiply = (
        f"{MULTIPLY} {{\n"
        f'    asm volatile("{row.spelling} {d}, {a}, {b}, {d}, %12, 0;"\n'
        f"        : {operands('+' + acc_constraint(row), 'd', 4)}\n"
        f'        : {operands("r", "a", 4)}, {operands("r", "b", 4)}, "r"(a[4]));\n'
        "  }\n"
    )
    layouts, fragments = (None, None, row.fragment("d")), "ldmatrix_fragments.cuh"
    return MmaAtom(label_of(row), row.shape, types_of(row), (5, 4, 4), layouts, multiply, fragments)


def _mma_atom(arch: Architecture, row: Instruction) -> MmaAtom | Refusal:
    a, b, d = map(row.fragment, "abd")
    if a is None or b is None or d is None:
        return Refusal(f"{row} multiplies four separate pairs of matrices, which no kernel uses")
    words = (words_of(a), words_of(b), words_of(d))
    uses_ldmatrix = "ldmatrix" in arch.features and row.a is not DType.F64
    return MmaAtom(
        label_of(row),
        atom_shape(row),
        types_of(row),
        words,
        (in_bytes(a, 1), in_bytes(b, 0), d),
        _multiply(row, row.spelling, words),
        "ldmatrix_fragments.cuh" if uses_ldmatrix else "mapped_fragments.cuh",
        mn_major=row.a.bits in (16, 64),
        row_padding=0 if uses_ldmatrix else 32,
    )


def _wmma_atom(row: Instruction, k_major: tuple[bool, bool]) -> MmaAtom:
    assert row.registers
    a, b, d = (count // max(1, row.a.bits // 32) for count in row.registers)
    orders = ("row" if k_major[0] else "col", "col" if k_major[1] else "row")
    shape = "m{}n{}k{}".format(*row.shape)

    def load(name: str, order: str, dtype: DType, size: int) -> str:
        ptx = f"wmma.load.{name}.sync.aligned.{order}.{shape}.shared.{_PTX_TYPES.get(dtype, dtype)}"
        return (
            f"  static DEVICE void load_{name}(Input (&x)[{size}], u32 address, int stride) {{\n"
            f'    asm volatile("{ptx} {register_lists(size)[0]}, [%{size}], %{size + 1};"\n'
            f"        : {operands('=' + _input_constraint(row), 'x', size)}\n"
            f'        : "r"(address), "r"(stride * {max(1, 8 // dtype.bits)}) : "memory");\n  }}\n'
        )

    ptx = f"wmma.store.d.sync.aligned.row.{shape}.shared.{_PTX_TYPES.get(row.acc, row.acc)}"
    store = (
        "  static DEVICE void store(const Word (&d)[d_words], u32 address, int stride) {\n"
        f'    asm volatile("{ptx} [%{d}], {register_lists(d)[0]}, %{d + 1};"\n'
        f"        :: {operands(acc_constraint(row), 'd', d)},\n"
        '           "r"(address), "r"(stride) : "memory");\n  }\n'
    )
    spelling = row.spelling.replace(".row.col", ".{}.{}".format(*orders))
    members = load("a", orders[0], row.a, a) + load("b", orders[1], row.b, b) + store
    return MmaAtom(
        label_of(row),
        atom_shape(row),
        types_of(row),
        (a, b, d),
        (None, None, None),
        members + _multiply(row, spelling, (a, b, d)),
        "wmma_fragments.cuh",
        mn_major=row.a.bits in (16, 64),
        row_padding=32 if row.a is DType.F64 else 16,
    )


class _CudaPortable(Portable):
    folder = FOLDER

    def plans(self, device: Device, problem: Problem, route: Route) -> list[Recipe] | Refusal:
        if not architecture_of(device).has_kernels:
            return Refusal(f"none has been compiled for {device.arch}")
        if route.instruction and route.instruction.family == "wgmma":
            return []
        return super().plans(device, problem, route)

    def atom(
        self, arch: Architecture, instruction: Instruction, k_major: tuple[bool, bool]
    ) -> MmaAtom | Refusal:
        if ".xor." in instruction.spelling:
            return Refusal(f"{instruction} counts differing bits, where a product needs AND")
        if instruction.family == "mma":
            return _sparse_atom(instruction) if instruction.sparse else _mma_atom(arch, instruction)
        if instruction.family == "wmma":
            return _wmma_atom(instruction, k_major)
        return Refusal(f"none uses {instruction.family}")

    def copies_asynchronously(self, arch: Architecture) -> bool:
        return "cp.async" in arch.features

    def policies(self, arch: Architecture, atom: MmaAtom, recipe: Recipe) -> Policies:
        usual, row = super().policies(arch, atom, recipe), recipe.instruction
        has_pairs = row and row.family == "mma" and row.acc.bits >= 32
        if (
            has_pairs
            and recipe.kernel == self.name
            and not (recipe.decomposition or recipe.block_scaled)
        ):
            return usual._replace(store="register_store.cuh")
        return usual

    def tiles(self, arch: Architecture, atom: MmaAtom, recipe: Recipe) -> list[Tile]:
        usual = super().tiles(arch, atom, recipe)
        if "ldmatrix" not in arch.features and (recipe.decomposition or recipe.instruction is None):
            # Before Turing, these spill registers in a large tile.
            return [Tile(64, 64, usual[0].k, 2, 2, 2, blocks_per_unit=3)]
        if atom.types.a is DType.F64 and len(usual) > 1:
            # f64 sums fill the registers of a block that has a unit to itself. Several small
            # blocks do better, since one multiplies while another waits at its barrier.
            return [Tile(64, 64, usual[0].k, 3, 2, 2, blocks_per_unit=3)]
        return [
            replace(tile, blocks_per_unit=3) if (tile.m, tile.n) == (64, 64) else tile
            for tile in usual
        ]


PORTABLE = _CudaPortable()
