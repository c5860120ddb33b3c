"""The published edge networks on a VGG-16 trunk: HED (Xie and Tu) and BDCN (He et al.)."""

import functools
import itertools
import operator

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from cbnc_jax.linalg import precision_for
from cbnc_jax.models.conv import Conv, enlarge, max_pool

DEPTHS, WIDTHS = (2, 2, 3, 3, 3), (64, 128, 256, 512, 512)
_MEAN_BGR = (104.00699, 116.66877, 122.67892)
_BDCN_STRIDES, _BDCN_OFFSETS = (2, 4, 8, 8), (1, 2, 4, 0)


class Trunk(nnx.Module):
    """BDCN's form (`dilated`) rounds its pooling up, and keeps the last stage at stride 8."""

    def __init__(self, dilated: bool, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        self.dilated = dilated
        self.stages: nnx.List = nnx.List()
        for stage, (depth, width) in enumerate(zip(DEPTHS, WIDTHS, strict=True)):
            inputs, dilation = [(3, *WIDTHS)[stage], *[width] * (depth - 1)], 2 if dilated and stage == 4 else 1
            self.stages.append(nnx.List([Conv(n, width, 3, dilation=dilation, dtype=dtype, rngs=rngs) for n in inputs]))

    def __call__(self, images: Float[Array, "n H W 3"]) -> list[list[Array]]:
        """Every activation of every stage, of RGB from 0 to 1."""
        x = 255 * images[..., ::-1] - jnp.array([[[_MEAN_BGR]]])
        stages: list[list[Array]] = []
        for stage, layers in enumerate(self.stages):
            if stage:
                stride = 1 if self.dilated and stage == 4 else 2
                x = max_pool(x, 2, stride, (0, stride - 1 if self.dilated else 0))
            stages.append([x := jax.nn.relu(layer(x)) for layer in layers])
        return stages


class HED(nnx.Module):
    def __init__(self, dtype: DTypeLike = jnp.float32, *, rngs: nnx.Rngs) -> None:
        self.trunk = Trunk(False, dtype, rngs)
        self.scores = nnx.List([Conv(width, 1, 1, rngs=rngs) for width in WIDTHS])
        self.fuse = Conv(len(WIDTHS), 1, 1, rngs=rngs)

    def __call__(self, images: Float[Array, "n H W 3"]) -> Float[Array, "n H W"]:
        """Edge logits, of RGB from 0 to 1."""
        stages = zip(self.scores, self.trunk(images), strict=True)
        sides = [enlarge(score(activations[-1]), images.shape[1:3]) for score, activations in stages]
        return self.fuse(jnp.concatenate(sides, -1))[..., 0]


class BDCN(nnx.Module):
    def __init__(self, dtype: DTypeLike = jnp.float32, *, rngs: nnx.Rngs) -> None:
        self.trunk = Trunk(True, dtype, rngs)
        self.scales = nnx.List(
            [nnx.List([_Scales(w, dtype, rngs) for _ in range(d)]) for d, w in zip(DEPTHS, WIDTHS, strict=True)]
        )
        self.rising = nnx.List([Conv(21, 1, 1, rngs=rngs) for _ in DEPTHS])
        self.falling = nnx.List([Conv(21, 1, 1, rngs=rngs) for _ in DEPTHS])
        self.enlargers = nnx.List([nnx.Param(jnp.zeros((2 * stride, 2 * stride))) for stride in _BDCN_STRIDES])
        self.fuse = Conv(2 * len(DEPTHS), 1, 1, rngs=rngs)

    def __call__(self, images: Float[Array, "n H W 3"]) -> Float[Array, "n H W"]:
        """Edge logits, of RGB from 0 to 1."""
        rising, falling = [], []
        for stage, activations in enumerate(self.trunk(images)):
            summed = functools.reduce(jnp.add, map(operator.call, self.scales[stage], activations, strict=True))
            rising.append(self._enlarge(self.rising[stage](summed), stage, images.shape[1:3]))
            falling.append(self._enlarge(self.falling[stage](summed), stage, images.shape[1:3]))
        cascades = [*itertools.accumulate(rising), *list(itertools.accumulate(falling[::-1]))[::-1]]
        return self.fuse(jnp.concatenate(cascades, -1))[..., 0]

    def _enlarge(self, x: Float[Array, "n h w 1"], stage: int, shape: tuple[int, ...]) -> Float[Array, "n H W 1"]:
        if not stage:
            return x
        kernel, stride, offset = self.enlargers[stage - 1], _BDCN_STRIDES[stage - 1], _BDCN_OFFSETS[stage - 1]
        x = jax.lax.conv_transpose(
            x,
            kernel[:, :, None, None],
            (stride, stride),
            "VALID",
            transpose_kernel=True,
            precision=precision_for(x.dtype),
        )
        return x[:, offset : offset + shape[0], offset : offset + shape[1]]


class _Scales(nnx.Module):
    def __init__(self, inputs: int, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        self.narrow = Conv(inputs, 32, 3, dtype=dtype, rngs=rngs)
        self.dilated = nnx.List([Conv(32, 32, 3, dilation=rate, dtype=dtype, rngs=rngs) for rate in (4, 8, 12)])
        self.down = Conv(32, 21, 1, dtype=dtype, rngs=rngs)

    def __call__(self, x: Float[Array, "n h w c"]) -> Float[Array, "n h w 21"]:
        x = jax.nn.relu(self.narrow(x))
        return self.down(x + sum(jax.nn.relu(layer(x)) for layer in self.dilated))
