"""Eigensolvers on a matrix-vector product, and running moments. Knows nothing of images."""

from cbnc_jax.linalg.eigen import Eigenpairs, lanczos, power_iteration
from cbnc_jax.linalg.moments import Moments, merge_moments, weighted_moments
from cbnc_jax.linalg.products import TINY, exact_matmul, mixed_matmul, precision_for, unit

__all__ = [
    "TINY",
    "Eigenpairs",
    "Moments",
    "exact_matmul",
    "lanczos",
    "merge_moments",
    "mixed_matmul",
    "power_iteration",
    "precision_for",
    "unit",
    "weighted_moments",
]
