import pytest

import matrixcore as mc
from tests.cases import CASES, IN_THIS_PROCESS


@pytest.mark.parametrize("case", CASES)
def test_nvidia(case):
    case(mc.device("emulated:H100"))


@pytest.mark.parametrize("case", IN_THIS_PROCESS)
def test_amd(case):
    case(mc.device("emulated:MI300X"))
