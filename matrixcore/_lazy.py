"""Products of Dask arrays."""

from typing import Any

from matrixcore._arrays import unlabelled
from matrixcore._errors import InvalidType
from matrixcore._invocation import Arguments
from matrixcore._request import Options


def is_lazy(given: Arguments) -> bool:
    return any(hasattr(type(unlabelled(each)), "__dask_graph__") for each in given)


def lazy_product(options: Options, given: Arguments) -> Any:
    raise InvalidType("mma takes no Dask arrays. Call compute() on them first.")
