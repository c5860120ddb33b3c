"""A group's features in batches of one shape, and sums over them, so that groups of all sizes share their programs."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from cbnc_jax.coseg.relevance import border
from cbnc_jax.features.extractor import Attention
from cbnc_jax.linalg.moments import Moments, merge_moments
from cbnc_jax.runtime.compiled import Kept

_ROOM = 96  # Photos. The usual sample fits in it.

_merge = Kept(merge_moments)


class FeatureBatch(NamedTuple):
    features: Float[Array, "n h w d"]
    valid: Bool[Array | np.ndarray, "n"]
    attention: Attention | None = None
    grid: Int[Array, "n 2"] | None = None

    def sum_valid(self, values: Float[Array, "n ..."]) -> Array:
        return self.keep_valid(values).sum(0)

    def keep_valid(self, values: Float[Array, "n ..."]) -> Float[Array, "n ..."]:
        """Padding changes nothing, whatever it holds."""
        return jnp.where(self.valid.reshape(-1, *[1] * (values.ndim - 1)), values, 0)

    def saliency(self, directions: Float[Array, "n h w d"]) -> Float[Array, "n h w"]:
        """Where the class token looks; without one, what is unlike the border."""
        if self.attention is not None:
            return self.attention.saliency
        surroundings = directions[:, border(*directions.shape[1:3])].mean(1)
        return -jnp.sum(directions * surroundings[:, None, None], axis=-1)


@Kept
def _add(a: Any, b: Any) -> Any:
    return jax.tree.map(jnp.add, a, b)


@Kept
def _zero(like: Any) -> Any:
    return jax.tree.map(lambda leaf: 0 * leaf, like)


def total(pytrees: Iterable[Any], add: Callable[[Any, Any], Any] = _add) -> Any:
    """Starts from zero, so that a group of one batch compiles all that a larger one needs."""
    first = next(rest := iter(pytrees))
    return functools.reduce(add, rest, add(_zero(first), first))


def merged(moments: Iterable[Moments]) -> Moments:
    return total(moments, _merge)


def padded(rows: Sequence[Float[Array, "n d"]]) -> list[Float[Array, "n d"]]:
    """A vector for each photo of each batch, with batches of zeros added up to one of a few lengths."""
    return [*rows, *[_zero(rows[0])] * (-len(rows) % -(-_ROOM // len(rows[0])))]
