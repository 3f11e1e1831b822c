from tests.properties.quick import hold


def test_random_calls(device):
    hold(device, 200)
