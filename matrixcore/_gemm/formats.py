"""How an operand is stored, and what the MMA is fed from it."""

from typing import Literal, NamedTuple, TypeAlias, get_args

from matrixcore._dtypes import DType

# "packed" elements share bytes, and their strides count bits. A "sparse" matrix is in the format
# of sparse_format.py and a "quantized" one in that of quantized_format.py, so only their batches
# have strides that lead to an address.
Encoding: TypeAlias = Literal["plain", "packed", "sparse", "quantized"]
# What a problem may ask beyond the plain GEMM. A backend is given only those that it declares.
Feature: TypeAlias = Literal[
    "scales", "block scales", "activations", "packed operands", "sparse matrices", "convolutions"
]
# These are apart, since a plugin may declare `get_args(Feature)` without knowing them.
ExtendedFeature: TypeAlias = Literal[
    "gates", "quantised weights", "groups", "block formats", "complex types", "f64 via int8"
]
AnyFeature: TypeAlias = Feature | ExtendedFeature
FEATURES: tuple[AnyFeature, ...] = (*get_args(Feature), *get_args(ExtendedFeature))
_ENCODING_FEATURES: dict[Encoding, AnyFeature] = {
    "packed": "packed operands",
    "sparse": "sparse matrices",
    "quantized": "quantised weights",
}
_SPARSE_SHARE = 9 / 16  # half the values, and their metadata


class OperandFormat(NamedTuple):
    """A's or B's format, without its sizes and strides.

    >>> from matrixcore.backend import DType, OperandFormat
    >>> form = OperandFormat(DType.E4M3, DType.E4M3, scale_block=(1, 128))
    >>> form.scale_k, sorted(form.features)
    (128, ['block scales', 'scales'])
    """

    stored: DType
    dtype: DType  # what its values are converted to
    encoding: Encoding = "plain"
    # The MN and K extents that share a scale. None for K is all of it.
    scale_block: tuple[int, int | None] | None = None

    @property
    def scale_k(self) -> int | None:
        return self.scale_block[1] if self.scale_block else None

    @property
    def density(self) -> float:
        """The share of a dense matrix's bytes that the mainloop loads."""
        return _SPARSE_SHARE if self.encoding == "sparse" else 1

    @property
    def features(self) -> set[AnyFeature]:
        asked: dict[AnyFeature, object] = {"scales": self.scale_block, "block scales": self.scale_k}
        asked |= {name: self.encoding == each for each, name in _ENCODING_FEATURES.items()}
        return {feature for feature, is_asked in asked.items() if is_asked}
