import pytest

from tests.cases import CASES


@pytest.mark.parametrize("case", CASES)
def test_case(device, case):
    case(device)
