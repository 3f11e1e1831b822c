"""Reading a yes or a no. `bool` would not do, since it takes the text "false" for a yes."""

import numpy as np

from matrixcore._errors import InvalidType, shown


def parse_flag(name: str, value: object) -> bool:
    return bool(parse_optional_flag(name, value))


def parse_optional_flag(name: str, value: object) -> bool | None:
    if value is None:
        return None
    if isinstance(value, int | np.integer | np.bool_) and value in (0, 1):
        return bool(value)
    raise InvalidType(f"{name}={shown(value)} is not a truth value. Pass True or False.")
