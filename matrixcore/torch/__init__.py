"""PyTorch layers that run on the matrix unit, and `convert`, which moves a model's onto them."""

from matrixcore.torch._converting import Report, convert
from matrixcore.torch._layers import Linear, TransposedLinear

__all__ = ["Linear", "Report", "TransposedLinear", "convert"]
