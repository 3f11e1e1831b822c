"""Marks for single cases of the simulator's tests."""

from functools import partial

import pytest

exhaustive = partial(pytest.param, marks=pytest.mark.exhaustive)
