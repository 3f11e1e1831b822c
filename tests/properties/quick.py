"""The same few random cases on every run. Hypothesis shrinks one that fails."""

from collections import Counter

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import matrixcore as mc
from tests.properties.checking import check
from tests.properties.drawing import Scope, draw


def hold(device, count, **limits):
    device, tally = mc.device(device), Counter()
    scope = Scope.of(device, **limits)

    @settings(
        max_examples=count,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(st.randoms(note_method_calls=False).map(lambda random: draw(random, scope)))
    def promises_hold(case):
        outcome = check(device, case)
        tally.update(cases=1, computed=outcome.elements > outcome.open_elements)

    promises_hold()
    assert tally["computed"] > tally["cases"] / 3, "too few cases had a result to check"
