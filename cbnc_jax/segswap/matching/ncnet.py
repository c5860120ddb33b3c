"""Sparse Nc-Net (Rocco et al.): 4D convolutions over each patch's nearest neighbours in the other image."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from cbnc_jax.linalg import exact_matmul
from cbnc_jax.segswap.fields import Flow, patch_centres
from cbnc_jax.segswap.matching.geometric import Cosines, cosines

NEIGHBOURS, CHANNELS = 10, 16
_OFFSETS = np.array(list(itertools.product((-1, 0, 1), repeat=4)))
_SWAPPED = np.arange(len(_OFFSETS)).reshape(9, 9).T.ravel()  # The same offsets, with the two images exchanged.


class SparseNcNet(nnx.Module):
    def __init__(self, *, rngs: nnx.Rngs) -> None:
        # Positive at first, so that both ReLUs let gradients through.
        self.first = nnx.Param(jax.random.uniform(rngs.params(), (len(_OFFSETS), CHANNELS), maxval=0.1))
        self.second = nnx.Param(jax.random.uniform(rngs.params(), (CHANNELS, len(_OFFSETS)), maxval=0.02))
        self.first_bias, self.second_bias = nnx.Param(jnp.zeros((1, CHANNELS))), nnx.Param(jnp.zeros(()))

    def __call__(
        self, a: Float[Array, "h w d"], b: Float[Array, "H W d"], key: jax.Array | None = None, visible: object = None
    ) -> tuple[Flow, Flow]:
        """`key` and `visible` are the transformer's, and mean nothing here."""
        logits = self.consensus(cosines(a, b))
        return _flow(logits), _flow(logits.transpose(2, 3, 0, 1))

    def consensus(self, similarity: Cosines) -> Cosines:
        """Zero except at the nearest neighbours."""
        shape = similarity.shape
        entries, values, real = _nearest(similarity.reshape(shape[0] * shape[1], -1))
        patches = jnp.stack(jnp.unravel_index(entries, shape), -1)
        # Each entry's neighbours by their number; the number past the last stands for an empty place.
        numbers = jnp.where(real, jnp.arange(len(entries)), len(entries))
        table = jnp.full([size + 2 for size in shape], len(entries)).at[tuple((patches + 1).T)].min(numbers)
        around = table[tuple(jnp.moveaxis(patches[:, None] + 1 + _OFFSETS[None], -1, 0))]
        patches = jnp.append(jax.nn.relu(values), 0)[around]

        def convolve(first: Array, second: Array) -> Array:
            hidden = jax.nn.relu(exact_matmul(patches, first) + self.first_bias[...])
            sent = jnp.pad(exact_matmul(hidden, second), [(0, 1), (0, 0)])
            return jax.nn.relu(jnp.take_along_axis(sent, around, 0).sum(1) + self.second_bias[...])

        both = convolve(self.first[...], self.second[...]) + convolve(self.first[_SWAPPED], self.second[:, _SWAPPED])
        return jnp.zeros(similarity.size).at[entries].add(both * real).reshape(shape)


def _nearest(similarity: Float[Array, "n m"]) -> tuple[Int[Array, " e"], Float[Array, " e"], Bool[Array, " e"]]:
    """Flat indices of both directions' neighbours, their cosines, summed if found twice, and which are no repeats."""
    n, m = similarity.shape
    count = min(NEIGHBOURS, n, m)
    forth = (jnp.arange(n)[:, None] * m + jax.lax.top_k(similarity, count)[1]).ravel()
    back = (jax.lax.top_k(similarity.T, count)[1] * m + jnp.arange(m)[:, None]).ravel()
    entries = jnp.concatenate([forth, back])
    times = jnp.zeros(n * m).at[entries].add(1)[entries]
    return entries, similarity.ravel()[entries] * times, (times == 1) | (jnp.arange(len(entries)) < len(forth))


def _flow(logits: Cosines) -> Flow:
    chances = jax.nn.softmax(logits.reshape(*logits.shape[:2], -1))
    return Flow(chances.max(-1), exact_matmul(chances, patch_centres(*logits.shape[2:]).reshape(-1, 2)))
