import pytest

from tests.properties.quick import hold


@pytest.mark.parametrize("name", ["H100", "MI300X"])
def test_random_calls(name):
    hold(f"emulated:{name}", 200, most_products=2**18)
