"""SegSwap's cross-image transformer: two feature maps in, a mask and a field for each out."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from cbnc_jax.models.layers import attention, linear
from cbnc_jax.segswap.fields import Flow, in_patches, patch_centres, sample, transported
from cbnc_jax.segswap.matching.geometric import Cosines, best_near, best_patch, blur, cosines, geometric_match
from cbnc_jax.segswap.settings import GeometricConfig, NetworkConfig

_SUREST = 1e-7
_CORRECTION = 0.05  # A guided field moves by this share of the image for each unit of output.

# Trained weights depend on these values, so they do not follow the defaults.
GUIDE = GeometricConfig(
    reach=2.5, tolerances=(3.0, 1.5, 1.0), refinements=1, temperature=0.05, least_cosine=0.35, least_share=0.15
)
_EVIDENCE, _BLURS = 8, (1.0, 2.5)
HINTS = _EVIDENCE * (1 + len(_BLURS)) + 4


class CrossImageTransformer(nnx.Module):
    def __init__(self, config: NetworkConfig, inputs: int, dtype: DTypeLike = jnp.float32, *, rngs: nnx.Rngs) -> None:
        self.config = config
        self.project = linear(inputs, config.width, dtype, rngs)
        self.guide = linear(HINTS, config.width, jnp.float32, rngs) if config.guided else None
        self.layers = nnx.List([EncoderLayer(config, dtype, rngs) for _ in config.layers])
        self.head = linear(config.width, 3, jnp.float32, rngs)

    def __call__(
        self,
        a: Float[Array, "h w d"],
        b: Float[Array, "H W d"],
        key: jax.Array | None = None,
        visible: tuple[Bool[Array, "h w"], Bool[Array, "H W"]] | None = None,
    ) -> tuple[Flow, Flow]:
        """With a `key`, dropout is on. Patches that are not `visible` are hidden as attention keys."""
        rngs = None if key is None else nnx.Rngs(dropout=key)
        shapes = a.shape[:2], b.shape[:2]
        scale = a.shape[-1] ** 0.5 if self.config.guided else 1  # Unit vectors would be lost beside the hints.
        dropout = nnx.Dropout(self.config.dropout, broadcast_dims=(0,), deterministic=rngs is None)
        streams = [dropout(scale * self.project(x.reshape(-1, x.shape[-1])), rngs=rngs) for x in (a, b)]
        guesses: tuple[Flow | None, ...] = (None, None)
        similarity = [[cosines(x, y) for y in (a, b)] for x in (a, b)] if self.config.guided else []
        if self.guide is not None:
            guesses = geometric_match(a, b, GUIDE)
            told = hints(similarity[0][1], *guesses), hints(similarity[1][0], *guesses[::-1])
            streams = [x + self.guide(hint.reshape(len(x), -1)) for x, hint in zip(streams, told, strict=True)]

        def bias(own: int, source: int) -> Array:
            total = jnp.zeros((self.config.heads, 1, len(streams[source])))
            if visible is not None:
                total += jnp.where(visible[source].reshape(1, 1, -1), 0, -1e9)
            if self.config.guided:
                total += attention_prior(similarity[own][source], self.config.heads)
            return total

        for kind, layer in zip(self.config.layers, self.layers, strict=True):
            if kind in self.config.positions:
                streams = [x + 0.1 * positions(shape, x.shape[-1]) for x, shape in zip(streams, shapes, strict=True)]
            sources = enumerate((0, 1) if kind == "self" else (1, 0))
            streams = [layer(streams[own], streams[source], bias(own, source), rngs) for own, source in sources]
        first, second = (
            _flow(self.head(x).reshape(*s, 3), g) for x, s, g in zip(streams, shapes, guesses, strict=True)
        )
        return first, second


class EncoderLayer(nnx.Module):
    """Post-norm, as `torch.nn.TransformerEncoderLayer`."""

    def __init__(self, config: NetworkConfig, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        self.heads, self.rate, self.dtype = config.heads, config.dropout, jnp.dtype(dtype)
        self.query, self.key, self.value, self.mix, self.expand, self.contract = (
            linear(config.width, config.width, dtype, rngs) for _ in range(6)
        )
        self.attention_norm, self.mlp_norm = (nnx.LayerNorm(config.width, epsilon=1e-5, rngs=rngs) for _ in range(2))

    def __call__(
        self,
        x: Float[Array, "t d"],
        source: Float[Array, "s d"],
        bias: Float[Array, "heads #t s"],
        rngs: nnx.Rngs | None,
    ) -> Float[Array, "t d"]:
        def dropout(values: Array) -> Array:
            return nnx.Dropout(self.rate, deterministic=rngs is None)(values, rngs=rngs)

        query, key, value = (
            layer(tokens).astype(self.dtype).reshape(1, len(tokens), self.heads, -1)
            for layer, tokens in ((self.query, x), (self.key, source), (self.value, source))
        )
        x = self.attention_norm(x + dropout(self.mix(attention(query, key, value, bias).reshape(x.shape))))
        return self.mlp_norm(x + dropout(self.contract(dropout(jax.nn.relu(self.expand(x))))))


def positions(shape: tuple[int, ...], width: int) -> Float[np.ndarray, "patches width"]:
    """Sines and cosines: of y in the first half of the channels, and of x in the second, as in the official code."""

    def along(size: int) -> np.ndarray:
        angles = np.outer(2 * np.pi * np.arange(1, size + 1) / (size + 1e-6), 10000 ** (-np.arange(0, 1, 4 / width)))
        return np.stack([np.sin(angles), np.cos(angles)], -1).reshape(size, -1)

    rows, columns = shape
    return np.hstack([np.repeat(along(rows), columns, 0), np.tile(along(columns), (rows, 1))]).astype(np.float32)


def _flow(output: Float[Array, "h w 3"], guess: Flow | None) -> Flow:
    squashed = jnp.clip(jax.nn.sigmoid(output), _SUREST, 1 - _SUREST)
    return Flow(squashed[..., 2], squashed[..., :2] if guess is None else guess.field + _CORRECTION * output[..., :2])


def hints(similarity: Cosines, here: Flow, there: Flow) -> Float[Array, "h w hints"]:
    """How good and how consistent the patch's matches are, the same for the patches round it, and where they point."""
    patches = in_patches(similarity.shape[2:])
    peak, cosine = best_near(similarity, here.field * patches)
    best = similarity.max((2, 3))
    returned = sample(there.field, here.field, "nearest") - patch_centres(*best.shape)
    gaps = [best_patch(similarity) + 0.5 - here.field * patches, peak - here.field * patches, returned * patches]
    evidence = jnp.stack(
        [4 * best - 2, 3 * cosine - 1, here.mask, transported(here, there), 4 * (best - similarity.mean((2, 3))) - 1]
        + [2 / (1 + jnp.square(gap).sum(-1)) for gap in gaps]
    )
    wider = jnp.concatenate([evidence, *(blur(evidence, sigma) for sigma in _BLURS)])
    return jax.lax.stop_gradient(jnp.dstack([jnp.moveaxis(wider, 0, -1), *(jnp.tanh(gap / 2) for gap in gaps[:2])]))


def attention_prior(similarity: Cosines, heads: int) -> Float[Array, "heads t s"]:
    """Each head starts out attending to patches that look alike: the first to the very nearest, the last broadly."""
    flat = similarity.reshape(1, similarity.shape[0] * similarity.shape[1], -1)
    return jnp.linspace(20, 5, heads)[:, None, None] * flat
