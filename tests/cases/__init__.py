"""Hard inputs that every backend must pass. Each backend's `test_cases.py` runs them."""

import pytest

pytest.register_assert_rewrite(f"{__name__}.sizes", f"{__name__}.values")

from tests.cases import sizes, values  # noqa: E402 (pytest must hear of them first)

IN_THIS_PROCESS = [*values.CASES, sizes.too_large_is_refused_before_the_device_is_touched]
CASES = [*IN_THIS_PROCESS, values.another_process_gets_the_same_bits]
