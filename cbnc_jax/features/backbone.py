"""What a backbone is, and the ViT as one."""

from typing import NamedTuple, Protocol

import jax.numpy as jnp
from jaxtyping import Array, Float

from cbnc_jax.features.settings import Facet
from cbnc_jax.linalg import unit
from cbnc_jax.models.vit import ViTOutput

# Keys sharpen the graph at an object's outline, and tokens tell objects apart.
_SHARE_OF_KEYS = 0.2


class Backbone(Protocol):
    """Any function that JAX can trace, of RGB from 0 to 1. A pytree's arrays, as in a Flax module, are passed in."""

    def __call__(self, images: Float[Array, "n H W 3"], /) -> Float[Array, "n h w d"]: ...


class Attention(NamedTuple):
    """What a ViT's class token holds, and where it looks."""

    summary: Float[Array, "*n d"]
    saliency: Float[Array, "*n h w"]


def select_facet(output: ViTOutput, facet: Facet) -> Float[Array, "n h w d"]:
    if facet != "both":
        return getattr(output, facet)
    keys = unit(output.keys - output.keys.mean((1, 2), keepdims=True))
    return jnp.concatenate([(1 - _SHARE_OF_KEYS) ** 0.5 * unit(output.tokens), _SHARE_OF_KEYS**0.5 * keys], axis=-1)


def class_attention(output: ViTOutput) -> Attention:
    """The saliency is the last block's attention logit, summed over heads: a softmax would keep only the peaks."""
    return Attention(output.class_token, jnp.sum(output.keys * output.class_query[:, None, None], axis=-1))
