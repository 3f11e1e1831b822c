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
        max_examples=count // 2,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(st.data())
    def promises_hold(is_seeded, data):
        randoms = st.randoms(use_true_random=is_seeded)
        outcome = check(device, data.draw(randoms.map(lambda random: draw(random, scope))))
        tally.update(cases=1, computed=outcome.elements > outcome.open_elements)

    # Hypothesis's own choices lean to edges and to near repeats. A seeded generator ranges wider.
    for is_seeded in (False, True):
        promises_hold(is_seeded)
    assert tally["computed"] > tally["cases"] / 3, "too few cases had a result to check"
