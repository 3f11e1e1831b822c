import pytest

import matrixcore as mc
from tests.cases import CASES


@pytest.mark.parametrize("case", CASES)
def test_case(case):
    case(mc.device("cpu"))
