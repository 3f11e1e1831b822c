from tests.properties.quick import hold


def test_random_calls():
    hold("cpu", 400)
