"""A few random cases. tests/properties/soak.py runs thousands."""

from tests.properties.quick import hold


def test_random_calls(gpu):
    hold(gpu, 40)
