"""SAM 2.1 (Ravi et al.) for single images: masks from points and boxes. It was trained on masks."""

import enum
import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from cbnc_jax.linalg import exact_matmul
from cbnc_jax.models.hiera import Hiera, HieraConfig
from cbnc_jax.models.layers import attention, linear

MASKS = 4  # The one for a prompt that is clear, and three for one that may mean a part or its whole.

_WIDTH, _HEADS = 256, 8

Tokens = Float[Array, "t d"]


class Role(enum.IntEnum):
    """Of a point of a prompt. The published model ends every prompt with one that is `BLANK`."""

    DROP, KEEP, TOP_LEFT, BOTTOM_RIGHT, BLANK, PADDING = range(6)


class Embedding(NamedTuple):
    """An image at a quarter, an eighth and a sixteenth of its side."""

    finest: Float[Array, "*n 4*h 4*h 32"]
    finer: Float[Array, "*n 2*h 2*h 64"]
    tokens: Float[Array, "*n h h 256"]


class Sam(nnx.Module):
    def __init__(self, config: HieraConfig, dtype: DTypeLike = jnp.float32, *, rngs: nnx.Rngs) -> None:
        self.encoder = Hiera(config, dtype, rngs=rngs)
        self.necks = nnx.List([linear(width, _WIDTH, dtype, rngs) for width in config.widths[::-1]])
        self.details = nnx.List([linear(_WIDTH, _WIDTH // share, dtype, rngs) for share in (8, 4)])
        self.frequencies = nnx.Param(jnp.zeros((2, _WIDTH // 2)))
        self.no_memory, self.no_mask, self.blank, self.object_token, self.score_token = (
            nnx.Param(jnp.zeros((1, _WIDTH))) for _ in range(5)
        )
        self.roles, self.mask_tokens = (nnx.Param(jnp.zeros((count, _WIDTH))) for count in (Role.BLANK, MASKS))
        self.layers = nnx.List([TwoWayBlock(dtype, rngs) for _ in range(2)])
        self.last, self.last_norm = Attend(_WIDTH // 2, dtype, rngs), nnx.LayerNorm(_WIDTH, epsilon=1e-5, rngs=rngs)
        self.ups = nnx.List([linear(width, 4 * finer, dtype, rngs) for width, finer in ((256, 64), (64, 32))])
        self.up_norm = nnx.LayerNorm(64, epsilon=1e-6, rngs=rngs)
        self.painters = nnx.List([Mlp((_WIDTH, _WIDTH, _WIDTH, 32), dtype, rngs) for _ in range(MASKS)])
        self.scorer = Mlp((_WIDTH, _WIDTH, _WIDTH, MASKS), dtype, rngs)

    def embed(self, images: Float[Array, "n S S 3"]) -> Embedding:
        stages = self.encoder(images)[::-1]
        coarsest, tokens, finer, finest = (neck(x) for neck, x in zip(self.necks, stages, strict=True))
        tokens += coarsest.repeat(2, 1).repeat(2, 2) + self.no_memory[None, None]
        return Embedding(self.details[0](finest), self.details[1](finer), tokens)

    def decode(
        self, image: Embedding, points: Float[Array, "p 2"], roles: Int[Array, "p"]
    ) -> tuple[Float[Array, "4 H W"], Float[Array, "4"]]:
        """The logits of each mask, and the IoU that it expects of each. Points are x and y, from 0 to 1."""
        side = len(image.tokens)
        centres = (jnp.indices((side, side), jnp.float32)[::-1].reshape(2, -1).T + 0.5) / side
        prompt = self._placed(points) + self.roles[...][jnp.minimum(roles, Role.BOTTOM_RIGHT)]
        prompt = jnp.where(roles[:, None] < Role.BLANK, prompt, self.blank[...])
        asked = jnp.concatenate([self.object_token[...], self.score_token[...], self.mask_tokens[...], prompt])
        heeded = jnp.pad(jnp.where(roles == Role.PADDING, -1e9, 0.0), (2 + MASKS, 0))
        tokens, pixels, places = asked, image.tokens.reshape(-1, _WIDTH) + self.no_mask[...], self._placed(centres)
        for number, layer in enumerate(self.layers):
            tokens, pixels = layer(tokens, pixels, asked, places, heeded, is_first=not number)
        tokens = self.last_norm(tokens + self.last(tokens + asked, pixels + places, pixels))

        def doubled(x: Float[Array, "h h d"], level: int) -> Float[Array, "2*h 2*h c"]:
            cells = self.ups[level](x).reshape(len(x), len(x), 2, 2, -1).swapaxes(1, 2)
            return cells.reshape(2 * len(x), 2 * len(x), -1)

        x = jax.nn.gelu(self.up_norm(doubled(pixels.reshape(side, side, -1), 0) + image.finer), approximate=False)
        x = jax.nn.gelu(doubled(x, 1) + image.finest, approximate=False)
        brushes = jnp.stack([painter(tokens[2 + number]) for number, painter in enumerate(self.painters)])
        return jnp.einsum("mc,hwc->mhw", brushes, x, precision="highest"), jax.nn.sigmoid(self.scorer(tokens[1]))

    def _placed(self, points: Float[Array, "p 2"]) -> Tokens:
        phases = 2 * jnp.pi * exact_matmul(2 * points - 1, self.frequencies[...])
        return jnp.concatenate([jnp.sin(phases), jnp.cos(phases)], -1)


class TwoWayBlock(nnx.Module):
    """The prompt attends to itself and to the image, and the image to the prompt."""

    def __init__(self, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        self.among = Attend(_WIDTH, dtype, rngs)
        self.to_image, self.to_prompt = (Attend(_WIDTH // 2, dtype, rngs) for _ in range(2))
        self.mlp = Mlp((_WIDTH, 8 * _WIDTH, _WIDTH), dtype, rngs)
        self.norms = nnx.List([nnx.LayerNorm(_WIDTH, epsilon=1e-5, rngs=rngs) for _ in range(4)])

    def __call__(
        self, tokens: Tokens, pixels: Tokens, asked: Tokens, places: Tokens, heeded: Float[Array, "t"], is_first: bool
    ) -> tuple[Tokens, Tokens]:
        query = tokens if is_first else tokens + asked
        tokens = self.norms[0](self.among(query, query, tokens, heeded) + (0 if is_first else tokens))
        tokens = self.norms[1](tokens + self.to_image(tokens + asked, pixels + places, pixels))
        tokens = self.norms[2](tokens + self.mlp(tokens))
        return tokens, self.norms[3](pixels + self.to_prompt(pixels + places, tokens + asked, tokens, heeded))


class Attend(nnx.Module):
    def __init__(self, width: int, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        self.query, self.key, self.value = (linear(_WIDTH, width, dtype, rngs) for _ in range(3))
        self.project = linear(width, _WIDTH, dtype, rngs)

    def __call__(self, query: Tokens, key: Tokens, value: Tokens, bias: Float[Array, "s"] | None = None) -> Tokens:
        pairs = (self.query, query), (self.key, key), (self.value, value)
        query, key, value = (layer(x).reshape(1, len(x), _HEADS, -1) for layer, x in pairs)
        by_head = None if bias is None else jnp.broadcast_to(bias, (_HEADS, 1, len(bias)))
        return self.project(attention(query, key, value, by_head).reshape(query.shape[1], -1))


class Mlp(nnx.Module):
    def __init__(self, widths: tuple[int, ...], dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        *hidden, last = (linear(*pair, dtype, rngs) for pair in itertools.pairwise(widths))
        self.hidden, self.out = nnx.List(hidden), last

    def __call__(self, x: Array) -> Array:
        for layer in self.hidden:
            x = jax.nn.relu(layer(x))
        return self.out(x)
