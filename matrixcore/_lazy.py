"""Products of Dask arrays."""

from collections.abc import Iterable
from typing import Any

from matrixcore._arrays import unlabelled
from matrixcore._errors import InvalidType
from matrixcore._invocation import Arguments
from matrixcore._request import Options


def is_lazy(given: Iterable[Any]) -> bool:
    return any(hasattr(type(unlabelled(each)), "__dask_graph__") for each in given)


def refuse_lazy(function: str, *arrays: Any) -> None:
    if is_lazy(arrays):
        raise InvalidType(
            f"{function} takes no Dask arrays: only mma does. Call compute() on them first, or "
            "apply it to each block with map_blocks."
        )


def lazy_product(options: Options, given: Arguments) -> Any:
    raise InvalidType("mma takes no Dask arrays. Call compute() on them first.")
