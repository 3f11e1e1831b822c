"""Convolutions, 2:4 matrices and scales on PyTorch's and CuPy's arrays, called again and again."""

from types import SimpleNamespace

import numpy as np
import pytest

import matrixcore as mc
from matrixcore.testing._samples import two_of_four


@pytest.fixture(params=["torch", "cupy"])
def library(request, gpu):
    """`put` copies a row-major array to the GPU, and `get` copies any array back."""
    if request.param == "cupy":
        cupy = pytest.importorskip("cupy", reason="CuPy is not installed")
        return SimpleNamespace(
            put=cupy.asarray,
            get=cupy.asnumpy,
            permute=cupy.transpose,
            is_compact=lambda array: array.flags.c_contiguous,
        )
    torch = request.getfixturevalue("torch")
    return SimpleNamespace(
        put=lambda array: torch.from_numpy(array).cuda(),
        get=lambda array: array.cpu().numpy(),
        permute=torch.permute,
        is_compact=torch.Tensor.is_contiguous,
    )


def whole(rng, *shape, dtype=np.float16):
    return rng.integers(-3, 4, shape).astype(dtype)


def exact(a, b):
    return a.astype(np.float64) @ b.astype(np.float64)


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 3, 1)], ids=["nchw", "nhwc"])
def test_a_convolutions_result_lies_as_its_images_do(library, order):
    def put(array):
        laid = library.put(np.ascontiguousarray(array.transpose(order)))
        return library.permute(laid, tuple(np.argsort(order).tolist()))

    rng = np.random.default_rng(0)
    for padding in (1, 1, 1, 1, 0):  # from the third on, equal calls take the short path
        x, w, bias = whole(rng, 2, 16, 9, 8), whole(rng, 24, 16, 3, 3), whole(rng, 24)
        arrays = put(x), put(w), library.put(bias)
        result = mc.conv2d(*arrays, padding=padding)
        assert type(result) is type(arrays[0])
        assert library.is_compact(library.permute(result, order))
        expected = mc.conv2d(x, w, bias, padding=padding, device="cpu")
        np.testing.assert_array_equal(library.get(result), expected)


@pytest.mark.usefixtures("hopper")
def test_a_sparse_matrix_stays_where_it_was(library):
    rng = np.random.default_rng(1)
    for _ in range(4):
        a, b = two_of_four(rng, whole(rng, 70, 150)), whole(rng, 150, 40)
        sparse, dense = mc.sparse24(library.put(a)), library.put(b)
        result = mc.mma(sparse, dense)
        assert type(sparse.data) is type(result) is type(dense)
        np.testing.assert_array_equal(library.get(result), exact(a, b))
    np.testing.assert_array_equal(library.get(sparse.dense()), a)


def test_repeated_calls_follow_their_scales(library):
    rng, put, kept = np.random.default_rng(2), library.put, []
    a, b = whole(rng, 72, 256), whole(rng, 256, 48)
    x, y, product = put(a), put(b), exact(a, b)
    for turn in range(4):
        shapes = ((72, 1), (1, 48), (1, 1), (72, 2))
        rows, columns, one, blocks = (whole(rng, *each, dtype=np.float32) for each in shapes)
        kept.append([put(each) for each in (rows, columns, one, blocks)])  # so addresses differ
        down, across, single, grid = kept[-1]
        for options, expected in (
            ({"scale_a": down, "scale_b": across}, rows * columns * product),
            ({}, product),
            ({"scale_a": single.reshape(()), "scale_b": turn + 0.5}, one * (turn + 0.5) * product),
            ({"scale_b": across, "activation": "relu"}, np.maximum(columns * product, 0)),
            ({"scale_a": mc.BlockScale(grid, (1, 128))}, exact(a * blocks.repeat(128, 1), b)),
        ):
            np.testing.assert_array_equal(library.get(mc.mma(x, y, **options)), expected)


@pytest.mark.usefixtures("hopper")
def test_a_graph_reads_its_inputs_anew(torch):
    rng = np.random.default_rng(3)
    arrays = two_of_four(rng, whole(rng, 72, 256)), whole(rng, 256, 48), whole(rng, 72, 2)
    arrays += whole(rng, 2, 3, 9, 8), whole(rng, 24, 3, 3, 3)
    a, b, blocks, x, w = (torch.from_numpy(each).cuda() for each in arrays)
    sparse = mc.sparse24(a)

    def work():
        return (
            mc.mma(a, b, scale_a=blocks[:, :1]),
            mc.mma(a, b, scale_a=mc.BlockScale(blocks, (1, 128))),
            mc.mma(sparse, b),
            mc.conv2d(x, w, padding=1),
        )

    before = work()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        captured = work()
    b.neg_(), x.neg_(), blocks.mul_(2)
    graph.replay()
    for found, first, factor in zip(captured, before, (-2, -2, -1, -1), strict=True):
        assert first.any()
        assert torch.equal(found, factor * first)
