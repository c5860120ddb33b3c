"""This project's edge detector: a small decoder of the side outputs of a frozen ResNet-18."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from cbnc_jax.models.conv import Conv, enlarge
from cbnc_jax.models.layers import standardised
from cbnc_jax.models.resnet import ResNet, ResNetConfig

KIND = "trained edge detector"
_WIDTHS = (16, 24, 32, 32, 32)


class EdgeDecoder(nnx.Module):
    """From the coarsest level to the finest: deep levels say which edges matter, and shallow ones where they lie."""

    def __init__(self, dtype: DTypeLike = jnp.float32, *, rngs: nnx.Rngs) -> None:
        sides = zip(ResNetConfig().widths, _WIDTHS, strict=True)
        self.sides = nnx.List([Conv(inputs, width, 1, dtype=dtype, rngs=rngs) for inputs, width in sides])
        merges = zip(_WIDTHS, (_WIDTHS[0], *_WIDTHS), strict=False)
        self.merges = nnx.List([Conv(width, finer, 3, dtype=dtype, rngs=rngs) for width, finer in merges])
        self.head = Conv(_WIDTHS[0], 4, 1, dtype=dtype, rngs=rngs)

    def __call__(self, levels: Sequence[Float[Array, "n _h _w _d"]]) -> Float[Array, "n H W"]:
        x = jnp.zeros((len(levels[0]), 1, 1, _WIDTHS[-1]))
        for level, side, merge in reversed(list(zip(levels, self.sides, self.merges, strict=True))):
            x = side(level) + enlarge(x, level.shape[1:3])
            x = jax.nn.relu(merge(jax.nn.relu(x)))
        # The finest level has half the resolution, so each of its positions predicts 2 x 2 pixels.
        n, rows, columns, _ = levels[0].shape
        return self.head(x).reshape(n, rows, columns, 2, 2).swapaxes(2, 3).reshape(n, 2 * rows, 2 * columns)


class SideOutputs(nnx.Module):
    def __init__(self, backbone: ResNet, decoder: EdgeDecoder) -> None:
        self.backbone, self.decoder = backbone, decoder

    def __call__(self, images: Float[Array, "n H W 3"]) -> Float[Array, "n H W"]:
        """Edge logits, of RGB from 0 to 1 with even sides."""
        return self.decoder(self.backbone(standardised(images)))
