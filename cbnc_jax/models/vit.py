"""One Vision Transformer for the timm and DINOv2 families, at any resolution."""

import dataclasses
import functools
from typing import NamedTuple

import cv2
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Array, Float, Int
from PIL import Image

from cbnc_jax.models import folding
from cbnc_jax.models.layers import IMAGENET_MEAN, IMAGENET_STD, attention, gelu, linear, rounded, standardised


@dataclasses.dataclass(frozen=True)
class ViTConfig:
    """The architecture, and the pixel statistics that it was trained with. The defaults are DINO's ViT-S/16."""

    width: int = 384
    depth: int = 12
    heads: int = 6
    mlp_width: int = 1536
    patch: int = 16
    trained_grid: int = 14
    registers: int = 0
    layer_scale: bool = False
    antialias_positions: bool = False
    norm_epsilon: float = 1e-6
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD


class ViTOutput(NamedTuple):
    """What the last block holds, and the tokens three quarters of the way there, which know more of their pixels.

    Under `jit`, a field that goes unused costs nothing.
    """

    tokens: Float[Array, "n h w d"]
    keys: Float[Array, "n h w d"]
    class_token: Float[Array, "n d"]
    class_query: Float[Array, "n d"]
    early_tokens: Float[Array, "n h w d"]


class ViT(nnx.Module):
    """Matrix products read `dtype` and accumulate in float32; all else is float32."""

    def __init__(self, config: ViTConfig, dtype: DTypeLike = jnp.float32, *, rngs: nnx.Rngs) -> None:
        self.config = config
        self.embed = linear(config.patch**2 * 3, config.width, dtype, rngs)
        self.class_token = nnx.Param(jnp.zeros((1, config.width)))
        self.registers = nnx.Param(jnp.zeros((config.registers, config.width))) if config.registers else None
        self.positions = nnx.Param(jnp.zeros((1 + config.trained_grid**2, config.width)))
        self.blocks = nnx.List([_new_block(config, jnp.dtype(dtype), rngs.params()) for _ in range(config.depth)])
        self.norm = _layer_norm(config, rngs)

    def __call__(self, images: Float[Array, "n H W 3"], grids: Int[Array, "n 2"] | None = None) -> ViTOutput:
        """Takes RGB in [0, 1], with sides that are multiples of the patch size. With `grids`, they are folded."""
        n, height, width, _ = images.shape
        *blocks, last = self.blocks
        x = early = self.embed_patches(images, grids)
        for depth, block in enumerate(blocks, 1):
            x = _apply_block(block, x)
            early = x if 4 * depth <= 3 * len(self.blocks) else early
        attended = last.attention_norm(x)
        output = self.norm(_apply_block(last, x))

        def patches(sequence: Float[Array, "n t d"]) -> Float[Array, "n h w d"]:
            grid = (height // self.config.patch, width // self.config.patch)
            return sequence[:, 1 + self.config.registers :].reshape(n, *grid, -1)

        keys, query = last.key(attended), last.query(attended[:, 0])
        return ViTOutput(patches(output), patches(keys), output[:, 0], query, patches(self.norm(early)))

    def embed_patches(
        self, images: Float[Array, "n H W 3"], grids: Int[Array, "n 2"] | None = None
    ) -> Float[Array, "n t d"]:
        """The input of the first block: the class token, any registers, then the patches row by row."""
        n, height, width, _ = images.shape
        config, patch = self.config, self.config.patch
        if height % patch or width % patch:
            raise ValueError(f"{height} x {width} pixels is not a whole number of {patch}-pixel patches")
        rows, columns = height // patch, width // patch
        pixels = standardised(images, config.mean, config.std)
        patches = pixels.reshape(n, rows, patch, columns, patch, 3).swapaxes(2, 3).reshape(n, rows * columns, -1)
        if grids is None:
            sides = (_bicubic_matrix(config, length) for length in (rows, columns))
            positions = self._positions(*sides)[None]
        else:
            longest = folding.LONGEST * rows
            by_length = [np.pad(_bicubic_matrix(config, k), [(0, longest - k), (0, 0)]) for k in range(1, longest + 1)]
            table = jnp.asarray(np.stack(by_length))
            positions = jax.vmap(lambda g: self._positions(*table[g - 1])[folding.places(g, (rows, columns))])(grids)
        prefix = self.class_token[...] + self.positions[:1]
        if self.registers is not None:
            prefix = jnp.concatenate([prefix, self.registers[...]])
        embedded = self.embed(patches) + positions.reshape(len(positions), rows * columns, -1)
        return jnp.concatenate([jnp.broadcast_to(prefix, (n, *prefix.shape)), embedded], axis=1)

    def _positions(self, rows: Float[ArrayLike, "h a"], columns: Float[ArrayLike, "w a"]) -> Float[Array, "h w d"]:
        trained = self.positions[1:].reshape(self.config.trained_grid, self.config.trained_grid, -1)
        return jnp.einsum("ya,xb,abd->yxd", rows, columns, trained, precision="highest")


class Block(nnx.Module):
    def __init__(self, config: ViTConfig, dtype: DTypeLike, *, rngs: nnx.Rngs) -> None:
        self.heads, self.dtype = config.heads, jnp.dtype(dtype)
        self.attention_norm = _layer_norm(config, rngs)
        self.query = linear(config.width, config.width, dtype, rngs)
        self.key = linear(config.width, config.width, dtype, rngs)
        self.value = linear(config.width, config.width, dtype, rngs)
        self.project = linear(config.width, config.width, dtype, rngs)
        self.mlp_norm = _layer_norm(config, rngs)
        self.expand = linear(config.width, config.mlp_width, dtype, rngs)
        self.contract = linear(config.mlp_width, config.width, dtype, rngs)
        self.attention_scale = nnx.Param(jnp.ones(config.width)) if config.layer_scale else None
        self.mlp_scale = nnx.Param(jnp.ones(config.width)) if config.layer_scale else None

    def __call__(self, x: Float[Array, "n t d"]) -> Float[Array, "n t d"]:
        narrow = functools.partial(rounded, dtype=self.dtype)
        normed = narrow(self.attention_norm(x))
        query, key, value = (
            narrow(layer(normed)).reshape(*x.shape[:2], self.heads, -1) for layer in (self.query, self.key, self.value)
        )
        x += _scaled(self.project(narrow(attention(query, key, value)).reshape(x.shape)), self.attention_scale)
        hidden = gelu(self.expand(narrow(self.mlp_norm(x))))
        return x + _scaled(self.contract(narrow(hidden)), self.mlp_scale)


# Each is traced once for all blocks, which shortens every start-up.
_new_block = jax.jit(lambda config, dtype, key: Block(config, dtype, rngs=nnx.Rngs(key)), static_argnums=(0, 1))
_apply_block = jax.jit(Block.__call__)


def _scaled(x: Float[Array, "n t d"], scale: nnx.Param | None) -> Float[Array, "n t d"]:
    return x if scale is None else x * scale[None, None]


def _layer_norm(config: ViTConfig, rngs: nnx.Rngs) -> nnx.LayerNorm:
    return nnx.LayerNorm(config.width, epsilon=config.norm_epsilon, rngs=rngs)


def _bicubic_matrix(config: ViTConfig, target: int) -> Float[np.ndarray, "target source"]:
    """PyTorch has two bicubic kernels: Pillow's when it antialiases, and OpenCV's when it does not."""
    identity = np.eye(source := config.trained_grid, dtype=np.float32)
    if config.antialias_positions:
        return np.asarray(Image.fromarray(identity).resize((source, target), Image.Resampling.BICUBIC))
    return cv2.resize(identity, (source, target), interpolation=cv2.INTER_CUBIC)
