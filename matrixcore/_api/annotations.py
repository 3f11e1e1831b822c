"""The types of the public functions' arguments, for editors and type checkers.

An array library is known by a method that only its arrays have, and whose result has the type
that ours will have. So none is imported, and one that is not installed changes nothing.
"""

from collections.abc import Sequence
from typing import Any, Protocol, SupportsFloat, SupportsIndex, TypeAlias, TypedDict, TypeVar

from numpy.typing import ArrayLike, NDArray

from matrixcore._arrays import Labelled
from matrixcore._gemm.epilogue import ActivationName

R = TypeVar("R")
_R_co = TypeVar("_R_co", covariant=True)


class _Torch(Protocol[_R_co]):
    def detach(self) -> _R_co: ...  # a Tensor, also for a Parameter


class _CuPy(Protocol[_R_co]):
    def reduced_view(self) -> _R_co: ...


class _Jax(Protocol[_R_co]):
    def block_until_ready(self) -> _R_co: ...


class _OpenCL(Protocol[_R_co]):
    def with_queue(self, queue: Any, /) -> _R_co: ...


class _Dask(Protocol):
    def __dask_graph__(self) -> Any: ...


class _Shaped(Protocol):
    @property
    def shape(self) -> Any: ...


class _DLPack(Protocol):
    def __dlpack_device__(self) -> Any: ...
    def __hash__(self) -> int: ...  # rules out NumPy's arrays, or mypy would find two matches


_Known: TypeAlias = _Torch[R] | _CuPy[R] | _Jax[R] | _OpenCL[R]
# Operands that give an `R`, an `Array` and a NumPy array. Overloads try them in this order.
Like: TypeAlias = _Known[R] | Labelled[_Known[R]]
Foreign: TypeAlias = _DLPack | Labelled[_DLPack]
Host: TypeAlias = ArrayLike | Labelled[ArrayLike]
NumPy: TypeAlias = NDArray[Any]
Lazy = TypeVar("Lazy", bound=_Dask)
Out = TypeVar("Out", bound=_Shaped | _DLPack)

Number: TypeAlias = SupportsFloat | complex
Extent: TypeAlias = SupportsIndex | Sequence[SupportsIndex]
Padding: TypeAlias = Extent | str  # any str, since that is the type of a torch layer's `padding`


class _Coefficients(TypedDict, total=False):
    alpha: Number
    beta: Number
    scale_a: Any
    scale_b: Any


class PlanOptions(_Coefficients, total=False):
    offsets: Any


class _SharedOptions(TypedDict, total=False):
    dtype: object
    acc: object
    out_dtype: object
    activation: ActivationName | None
    device: object
    instruction: object
    reproducible: bool
    fast_accum: bool
    fallback: bool | None


class GroupedOptions(_SharedOptions, _Coefficients, total=False): ...


class MmaOptions(GroupedOptions, total=False):
    via: object


class Conv2dOptions(_SharedOptions, total=False):
    alpha: SupportsFloat
    stride: Extent
    padding: Padding
    dilation: Extent
    groups: int
