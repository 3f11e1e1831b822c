"""Reading sizes from whatever a user passes for them."""

import operator
from collections.abc import Mapping, Set
from itertools import islice
from typing import Any

SIZE_LIMIT = 2**63  # no array library counts further


def integers(given: Any, most: int) -> tuple[int, ...]:
    """Raises TypeError for other items. It reads one past `most`, since `given` may never end."""
    if isinstance(given, Set | Mapping | bytes | bytearray):
        raise TypeError  # these yield integers, but not as sizes in the order written
    return tuple(map(operator.index, islice(given, most + 1)))


def are_sizes(values: tuple[int, ...], count: int) -> bool:
    return len(values) == count and all(0 <= each < SIZE_LIMIT for each in values)
