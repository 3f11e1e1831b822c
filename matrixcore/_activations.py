"""The activations: their names, and the reference's arithmetic for them."""

import math
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from matrixcore._errors import InvalidValue, did_you_mean, shown
from matrixcore._problem import Activation

ACTIVATIONS: tuple[Activation, ...] = get_args(Activation)
# How kernels are told which one to apply. activation.cuh lists them in this order.
ACTIVATION_CODES = {name: code for code, name in enumerate((None, *ACTIVATIONS))}
# gelu_tanh is x * sigmoid(x * (the first + the second * x**2)).
GELU_TANH = (math.sqrt(8 / math.pi), math.sqrt(8 / math.pi) * 0.044715)
_erfc = np.frompyfunc(math.erfc, 1, 1)


def parse_activation(name: object) -> Activation | None:
    if name is None:
        return None
    folded = name.strip().lower() if isinstance(name, str) else ""
    for each in ACTIVATIONS:
        if each == folded:
            return each
    raise InvalidValue(
        f"Unknown activation {shown(name)}.{did_you_mean(folded, ACTIVATIONS)} "
        f"Activations: {', '.join(ACTIVATIONS)}."
    )


def activate(values: NDArray[Any], activation: Activation | None) -> NDArray[Any]:
    """Computed in float64, and rounded to the values' own type. Minus infinity gives zero."""
    if activation is None:
        return values
    if activation == "relu":
        return np.where(values < 0, values.dtype.type(0), values)
    x = np.maximum(values.astype(np.float64), np.finfo(np.float64).min)
    with np.errstate(all="ignore"):
        if activation == "gelu":
            share = np.asarray(_erfc(x * -math.sqrt(0.5)), np.float64) / 2
        else:
            logit = x if activation == "silu" else x * (GELU_TANH[0] + GELU_TANH[1] * x * x)
            share = 1 / (1 + np.exp(-logit))
        return np.asarray(x * share).astype(values.dtype)
