"""A group's features as fixed-shape batches, so that groups of every size share compiled programs."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from cbnc_jax.features.backbone import Attention


class Batch(NamedTuple):
    features: Float[Array, "n h w d"]
    valid: Bool[Array, "n"]
    attention: Attention | None = None

    def sum_valid(self, values: Float[Array, "n ..."]) -> Array:
        """Padding changes nothing, whatever it holds."""
        return jnp.where(self.valid.reshape(-1, *[1] * (values.ndim - 1)), values, 0).sum(0)


@jax.jit
def _add(a: Any, b: Any) -> Any:
    return jax.tree.map(jnp.add, a, b)


@jax.jit
def _zero(like: Any) -> Any:
    return jax.tree.map(lambda leaf: 0 * leaf, like)


def total(pytrees: Iterable[Any], add: Callable[[Any, Any], Any] = _add) -> Any:
    """Starts from zero, so that a group of one batch compiles all that a larger one needs."""
    first = next(rest := iter(pytrees))
    return functools.reduce(add, rest, add(_zero(first), first))
