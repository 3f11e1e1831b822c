"""`via`: reading it, and what it cannot be combined with."""

from matrixcore._dtypes import DType
from matrixcore._errors import InvalidType, InvalidValue, shown
from matrixcore._gemm.problem import Problem, Types
from matrixcore._parsing import parse_exact_type

_F64 = Types(DType.F64, DType.F64, DType.F64)
_FEATURES = frozenset({"f64 via int8", "complex types", "scales", "activations"})


def parse_via(via: object) -> DType | None:
    if via is None:
        return None
    try:
        if parse_exact_type(via) is DType.I8:
            return DType.I8
    except (InvalidType, InvalidValue):
        pass
    raise InvalidValue(
        f"Cannot use via={shown(via)}. Give 'i8', which builds f64 from int8 products, or leave "
        "it out."
    )


def check_via(problem: Problem) -> None:
    types = problem.types
    if types.real != _F64:
        wanted = "c128" if types.is_complex else "f64"
        remedy = "leave `acc` out" if types.real[:2] == _F64[:2] else f"pass dtype='{wanted}'"
        raise InvalidType(
            f"via='i8' builds f64 and c128 products, and this is {types.inputs} with {types.acc} "
            f"sums. Leave `via` out, or {remedy}."
        )
    if others := [each for each in problem.features if each not in _FEATURES]:
        raise InvalidValue(f"via='i8' does not go with {' or '.join(others)}. Leave `via` out.")


def is_via_int8_possible(problem: Problem) -> bool:
    return problem.types.real == _F64 and _FEATURES.issuperset(problem.features)
