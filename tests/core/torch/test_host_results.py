"""Results in host memory."""

import re
from pathlib import Path

import pytest

import matrixcore as mc
from tests.core.torch.support import torch


def prefers_huge_pages(tensor):
    middle = tensor.data_ptr() + tensor.nbytes // 2
    regions = re.findall(
        r"^(\w+)-(\w+) .*?^VmFlags:(.*?)$", Path("/proc/self/smaps").read_text(), re.M | re.S
    )
    return (
        "hg"
        in next(x for low, high, x in regions if int(low, 16) <= middle < int(high, 16)).split()
    )


def test_a_large_new_result_prefers_huge_pages_and_a_given_one_is_left_alone():
    if not Path("/sys/kernel/mm/transparent_hugepage").exists():
        pytest.skip("this system has no transparent huge pages")
    a, b = torch.ones(3000, 1), torch.ones(1, 3000)  # more than malloc keeps, so it is mapped anew
    assert not prefers_huge_pages(mc.mma(a, b, out=torch.empty(3000, 3000), device="cpu"))
    assert prefers_huge_pages(mc.mma(a, b, device="cpu"))
