"""The stored form of a quantised matrix."""

import numpy as np
import pytest

from matrixcore._dtypes import DType
from matrixcore._gemm.quantized_format import (
    WEIGHT_FORMATS,
    QuantizedLayout,
    decode,
    encode,
    parts_of,
)


def test_a_run_of_columns_is_interleaved():
    codes, one = np.arange(16, dtype="u1")[None], np.ones((1, 1))
    narrow, wide = (QuantizedLayout(x, 1, 16, None, DType.F32) for x in ("int4", "int8"))
    assert bytes(encode(narrow, {"codes": codes, "scales": one})[:8]).hex() == "80a291b3c4e6d5f7"
    assert encode(wide, {"codes": codes, "scales": one})[:6].tolist() == [0, 8, 1, 9, 2, 10]


@pytest.mark.parametrize("name", WEIGHT_FORMATS)
@pytest.mark.parametrize(("n", "k"), [(1, 1), (5, 300), (0, 7), (3, 0)])
def test_the_parts_come_back_from_aligned_sections(name, n, k):
    layout, random = QuantizedLayout.usual(name, n, k), np.random.default_rng(0)
    parts = {
        "codes": random.integers(0, 1 << layout.code.bits, (2, n, k), np.uint8),
        "scales": 2.0 ** random.integers(-3, 3, (2, n, layout.groups)),
    }
    if layout.has_factors:
        parts["factors"] = random.random((2, n, 1), np.float32)
    found = parts_of(layout, encode(layout, parts))
    assert found.keys() == parts.keys()
    assert all(np.array_equal(found[x].astype("f8"), parts[x]) for x in parts)
    for section in layout.sections.values():
        assert section.offset % 16 == section.pitch * section.dtype.itemsize % 16 == 0


def test_reordered_columns_return_to_their_places():
    layout = QuantizedLayout("int4", 1, 3, 16, DType.F16, True, True, reordered_k=32)
    codes, columns = np.zeros((1, 32), "u1"), np.full(32, -1)
    codes[0, [0, 1, 16]], columns[[0, 1, 16]] = [3, 15, 0], [2, 0, 1]
    parts = {"codes": codes, "columns": columns, "factors": np.float32([[10]])}
    parts |= {"scales": np.float16([[0.5, 2]]), "zeros": np.uint8([[1, 16]])}
    assert decode(layout, encode(layout, parts)).tolist() == [[70, -320, 10]]
