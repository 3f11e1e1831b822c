"""Hopper's `wgmma` kernel."""

from matrixcore_backends.cuda.hopper.launches import schedule
from matrixcore_backends.cuda.hopper.recipes import NAME, plans, variants
from matrixcore_backends.cuda.hopper.sources import kernel

__all__ = ["NAME", "kernel", "plans", "schedule", "variants"]
