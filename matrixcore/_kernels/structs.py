"""Kernel parameters: one dataclass gives both the C++ struct and its bytes."""

import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from operator import attrgetter
from typing import Annotated, Any, NamedTuple, Protocol, TypeAlias, get_args, get_type_hints

from matrixcore._gemm.slots import Addresses, Buffer
from matrixcore._util import round_up

# Each layer of a model that shares a program has bindings of its own, and 80 layers have 160 MLP
# weights of one shape. With room for fewer, every call would pack its parameters again.
_MOST_BINDINGS = 1024


class Bindings(NamedTuple):
    """What is known only when a program is called."""

    addresses: Addresses
    workspace: int
    alpha: float
    beta: float

    def address(self, buffer: Buffer) -> int:
        return self.workspace if buffer == "workspace" else getattr(self.addresses, buffer)


class Late(Protocol):
    """A field whose bytes depend on the call."""

    def encode(self, bindings: Bindings) -> bytes: ...


@dataclass(frozen=True)
class Native:
    """A C++ type that a field has. Without a `code` for `struct`, its values are `Late`."""

    name: str
    size: int
    code: str = ""
    alignment: int = 0
    declaration: str = ""


@dataclass(frozen=True)
class Address:
    buffer: Buffer
    offset: int = 0

    def of(self, bindings: Bindings) -> int:
        return bindings.address(self.buffer) + self.offset

    def encode(self, bindings: Bindings) -> bytes:
        return self.of(bindings).to_bytes(8, "little")


I32: TypeAlias = Annotated[int, Native("int", 4, "i")]
U32: TypeAlias = Annotated[int, Native("u32", 4, "I")]
I64: TypeAlias = Annotated[int, Native("i64", 8, "q")]
F32: TypeAlias = Annotated[float, Native("float", 4, "f")]
F64: TypeAlias = Annotated[float, Native("double", 8, "d")]
Pointer: TypeAlias = Annotated[Address | None, Native("char*", 8)]


class _Field(NamedTuple):
    name: str
    kind: Native | type
    length: int | None  # for an array: `Annotated[tuple[Element, ...], count]`
    offset: int
    size: int  # of one element


class _Layout(NamedTuple):
    fields: tuple[_Field, ...]
    size: int
    alignment: int


@cache
def _layout(cls: type) -> _Layout:
    fields, end, widest = [], 0, 1
    for name, hint in get_type_hints(cls, include_extras=True).items():
        kind, count = hint, None
        if get_args(kind) and isinstance(get_args(kind)[1], int):
            kind, count = get_args(get_args(kind)[0])[0], get_args(kind)[1]
        kind = get_args(kind)[1] if get_args(kind) else kind
        if isinstance(kind, Native):
            size, alignment = kind.size, kind.alignment or kind.size
        else:
            _, size, alignment = _layout(kind)
        fields.append(_Field(name, kind, count, round_up(end, alignment), size))
        end, widest = fields[-1].offset + size * (count or 1), max(widest, alignment)
    return _Layout(tuple(fields), round_up(end, widest), widest)


def _declarations(cls: type) -> Iterator[str]:
    lines = []
    for name, kind, count, _, _ in _layout(cls).fields:
        yield from [kind.declaration] if isinstance(kind, Native) else _declarations(kind)
        type_name = kind.name if isinstance(kind, Native) else kind.__name__
        lines.append(f"  {type_name} {name}{f'[{count}]' if count else ''};\n")
    yield (
        f"struct {cls.__name__} {{\n{''.join(lines)}}};\n"
        f'static_assert(sizeof({cls.__name__}) == {_layout(cls).size}, "host layout differs");\n'
    )


def declare(cls: type) -> str:
    """The C++ structs for a dataclass and for those that it holds."""
    return "".join(dict.fromkeys(_declarations(cls)))


def _flattened(fields: Iterable[_Field], path: str = "", start: int = 0) -> Iterator[_Field]:
    """The fields, with each struct that is not in an array giving way to its own."""
    for field in fields:
        name, offset = path + field.name, start + field.offset
        if isinstance(field.kind, Native) or field.length:
            yield field._replace(name=name, offset=offset)
        else:
            yield from _flattened(_layout(field.kind).fields, f"{name}.", offset)


def _reader(fields: list[_Field]) -> Callable[[Any], Sequence[Any]]:
    getters = [attrgetter(field.name) for field in fields]
    if len(fields) > 1:  # or `attrgetter` would not give a tuple
        return attrgetter(*(field.name for field in fields))
    return lambda value: [get(value) for get in getters]


class _Packing(NamedTuple):
    """One `struct` call packs a class's numbers. Arrays and late fields are placed one by one."""

    numbers: struct.Struct
    read_numbers: Callable[[Any], Sequence[Any]]
    others: list[_Field]
    read_others: Callable[[Any], Sequence[Any]]


@cache
def _packing(cls: type, is_flat: bool) -> _Packing:
    numbers, others, codes, end = [], [], "=", 0
    for field in _flattened(_layout(cls).fields) if is_flat else _layout(cls).fields:
        if isinstance(field.kind, Native) and field.kind.code and not field.length:
            numbers.append(field)
            codes, end = f"{codes}{field.offset - end}x{field.kind.code}", field.offset + field.size
        else:
            others.append(field)
    return _Packing(struct.Struct(codes), _reader(numbers), others, _reader(others))


class Staged(NamedTuple):
    """The parameters of a bare GEMM whose arrays and workspace lie in the call's workspace."""

    parameters: object
    a: int
    b: int
    out: int
    workspace: int

    def bindings(self, start: int) -> Bindings:
        at = Addresses(start + self.a, start + self.b, 0, start + self.out)
        return Bindings(at, start + self.workspace, 1, 0)


class Packer:
    """The bytes of one value. All but its late fields are packed once.

    None stands for zeros in a late field, an array, or a struct that the value holds directly.
    """

    def __init__(self, value: object) -> None:
        self._staged = value if isinstance(value, Staged) else None
        value = self._staged.parameters if self._staged else value
        cls: type = type(value)
        self._template = bytearray(_layout(cls).size)
        self._late: list[tuple[int, int, Late]] = []
        self._place(_packing(cls, False), value, 0)

    def _place(self, packing: _Packing, value: Any, start: int) -> None:
        numbers, read_numbers, others, read_others = packing
        numbers.pack_into(self._template, start, *read_numbers(value))  # first: it zeroes the gaps
        for (name, kind, count, offset, size), held in zip(others, read_others(value), strict=True):
            if held is None:
                continue
            assert not count or len(held) <= count, name
            at = start + offset
            for item in held if count else (held,):
                if item is None:
                    pass
                elif not isinstance(kind, Native):
                    self._place(_packing(kind, True), item, at)
                elif kind.code:
                    struct.pack_into(kind.code, self._template, at, item)
                else:
                    self._late.append((at, at + size, item))
                at += size

    def pack(self, bindings: Bindings) -> bytearray:
        if self._staged:
            bindings = self._staged.bindings(bindings.workspace)
        packed = self._template.copy()
        for start, end, field in self._late:
            packed[start:end] = field.encode(bindings)
        return packed


class BoundLaunches(dict[tuple[Any, ...], list[tuple[Any, ...]]]):
    """The driver's arguments for each launch of a program, by the arguments of recent calls."""

    def __init__(self, bind: Callable[[Bindings, int], list[tuple[Any, ...]]]) -> None:
        self._bind = bind

    def __missing__(self, call: tuple[Any, ...]) -> list[tuple[Any, ...]]:
        if len(self) >= _MOST_BINDINGS:
            self.clear()
        bound = self[call] = self._bind(Bindings(*call[:-1]), call[-1])
        return bound
