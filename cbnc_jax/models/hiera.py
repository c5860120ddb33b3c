"""Hiera, the image encoder of SAM 2: attention within windows, over four stages that each halve the grid."""

import dataclasses
import functools
import itertools

import cv2
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from cbnc_jax.linalg import precision_for
from cbnc_jax.models.layers import attention, linear, standardised

_STRIDE, _KERNEL = 4, 7
_LARGE_WINDOW = 128  # Tokens. Smaller windows are too many to take a head at a time.

Maps = Float[Array, "n h w d"]


@dataclasses.dataclass(frozen=True)
class HieraConfig:
    """A value for each stage. The defaults are those of SAM 2.1 tiny."""

    widths: tuple[int, ...] = (96, 192, 384, 768)
    depths: tuple[int, ...] = (1, 2, 7, 2)
    heads: tuple[int, ...] = (1, 2, 4, 8)
    windows: tuple[int, ...] = (8, 4, 14, 7)
    global_blocks: tuple[int, ...] = (5, 7, 9)
    position_grid: int = 7


class Hiera(nnx.Module):
    def __init__(self, config: HieraConfig, dtype: DTypeLike, *, rngs: nnx.Rngs) -> None:
        self.config, width = config, config.widths[0]
        self.embed = linear(3 * _KERNEL**2, width, dtype, rngs)
        self.positions = nnx.Param(jnp.zeros((config.position_grid, config.position_grid, width)))
        self.window_positions = nnx.Param(jnp.zeros((config.windows[0], config.windows[0], width)))
        stages = [stage for stage, depth in enumerate(config.depths) for _ in range(depth)]
        self.blocks = nnx.List[HieraBlock]([])
        # The first block of a stage still has the last stage's window.
        for number, (before, stage) in enumerate(itertools.pairwise([0, *stages])):
            window = 0 if number in config.global_blocks else config.windows[before]
            shape = config.widths[before], config.widths[stage], config.heads[stage], window
            self.blocks.append(HieraBlock(*shape, dtype, rngs=rngs))

    def __call__(self, images: Float[Array, "n S S 3"]) -> list[Maps]:
        """From RGB in [0, 1], with a side that is a multiple of 32, to the output of each stage."""
        side, pixels = images.shape[1] // _STRIDE, jnp.pad(standardised(images), [(0, 0), (3, 1), (3, 1), (0, 0)])
        rows = jnp.stack([pixels[:, y : y + _STRIDE * side - 3 : _STRIDE] for y in range(_KERNEL)], 3)
        patches = jnp.stack([rows[:, :, x : x + _STRIDE * side - 3 : _STRIDE] for x in range(_KERNEL)], 4)
        grid, repeats = self.config.position_grid, side // self.config.windows[0]
        bicubic = cv2.resize(np.eye(grid, dtype=np.float32), (grid, side), interpolation=cv2.INTER_CUBIC)
        positions = jnp.einsum("ya,xb,abd->yxd", bicubic, bicubic, self.positions[...], precision="highest")
        positions += jnp.tile(self.window_positions[...], (repeats, repeats, 1))
        x, outputs = self.embed(patches.reshape(len(images), side, side, -1)) + positions[None], []
        for block in self.blocks:
            outputs.append(x := _apply_block(block, x))
        return [outputs[end - 1] for end in itertools.accumulate(self.config.depths)]


class HieraBlock(nnx.Module):
    """One that widens also halves the grid, by pooling its queries. A `window` of 0 is the whole image."""

    def __init__(self, inputs: int, width: int, heads: int, window: int, dtype: DTypeLike, *, rngs: nnx.Rngs) -> None:
        self.heads, self.window, self.dtype = heads, window, jnp.dtype(dtype)
        self.attention_norm = nnx.LayerNorm(inputs, epsilon=1e-6, rngs=rngs)
        self.query = linear(inputs, width, dtype, rngs)
        self.key = linear(inputs, width, dtype, rngs)
        self.value = linear(inputs, width, dtype, rngs)
        self.project = linear(width, width, dtype, rngs)
        self.widen = linear(inputs, width, dtype, rngs) if width != inputs else None
        self.mlp_norm = nnx.LayerNorm(width, epsilon=1e-6, rngs=rngs)
        self.expand = linear(width, 4 * width, dtype, rngs)
        self.contract = linear(4 * width, width, dtype, rngs)

    def __call__(self, x: Maps) -> Maps:
        normed, window = self.attention_norm(x), self.window or x.shape[1]
        query, stride = self.query(normed), 1
        if self.widen is not None:
            x, query, stride = _pooled(self.widen(normed)), _pooled(query), 2
        # The published model pads before its projections, so their biases are attended to.
        key, value = (self._windows(layer(normed), window, layer.bias) for layer in (self.key, self.value))
        query = self._windows(query, window // stride, None)
        if window**2 >= _LARGE_WINDOW:
            mixed = attention(query, key, value)
        else:
            einsum = functools.partial(
                jnp.einsum, precision=precision_for(self.dtype), preferred_element_type=jnp.float32
            )
            scores = einsum("nthc,nshc->nhts", query * query.shape[-1] ** -0.5, key)
            mixed = einsum("nhts,nshc->nthc", jax.nn.softmax(scores).astype(self.dtype), value)
        (n, side, _, width), count = x.shape, -(-x.shape[1] // (window // stride))
        mixed = mixed.reshape(n, count, count, window // stride, window // stride, width).swapaxes(2, 3)
        x += self.project(mixed.reshape(n, count * window // stride, -1, width)[:, :side, :side])
        return x + self.contract(jax.nn.gelu(self.expand(self.mlp_norm(x)), approximate=self.dtype != jnp.float32))

    def _windows(self, x: Maps, window: int, padding: nnx.Param | None) -> Float[Array, "windows t heads c"]:
        (n, side, _, width), count = x.shape, -(-x.shape[1] // window)
        if count * window > side:
            ground = jnp.broadcast_to(
                0.0 if padding is None else padding[...], (n, count * window, count * window, width)
            )
            x = ground.astype(x.dtype).at[:, :side, :side].set(x)
        tiles = x.astype(self.dtype).reshape(n, count, window, count, window, width).swapaxes(2, 3)
        return tiles.reshape(-1, window**2, self.heads, width // self.heads)


_apply_block = jax.jit(HieraBlock.__call__)  # Blocks that are alike are traced once.


def _pooled(x: Maps) -> Maps:
    return jnp.maximum(jnp.maximum(x[:, ::2, ::2], x[:, ::2, 1::2]), jnp.maximum(x[:, 1::2, ::2], x[:, 1::2, 1::2]))
