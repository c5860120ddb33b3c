"""ResNet-18, -34, -50 and -101, in torchvision's arrangement."""

import dataclasses

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from cbnc_jax.models.conv import Conv, max_pool

_MOMENTUM, _EPSILON = 0.1, 1e-5


@dataclasses.dataclass(frozen=True)
class ResNetConfig:
    """The blocks of each stage. With fewer than four stages the network ends early. The defaults are ResNet-18."""

    depths: tuple[int, ...] = (2, 2, 2, 2)
    bottleneck: bool = False

    @property
    def widths(self) -> tuple[int, ...]:
        """The channels of the stem and of each stage."""
        return (64, *((256 if self.bottleneck else 64) << stage for stage in range(len(self.depths))))


class ResNet(nnx.Module):
    """Uses the stored batch statistics until `train()` is called."""

    def __init__(self, config: ResNetConfig, dtype: DTypeLike = jnp.float32, *, rngs: nnx.Rngs) -> None:
        self.config = config
        self.stem = NormedConv(3, 64, 7, 2, dtype, rngs)
        self.stages: nnx.List = nnx.List()
        for stage, depth in enumerate(config.depths):
            inputs, outputs = config.widths[stage : stage + 2]
            shapes = [(inputs, outputs, 2 if stage else 1)] + [(outputs, outputs, 1)] * (depth - 1)
            self.stages.append(nnx.List([ResidualBlock(*shape, config.bottleneck, dtype, rngs) for shape in shapes]))

    def __call__(self, images: Float[Array, "n H W 3"]) -> list[Float[Array, "n _h _w _d"]]:
        """Takes `standardised` pixels. Returns the output of the stem and of each stage, at strides 2, 4, 8..."""
        x = self.stem(images)
        levels = [jax.nn.relu(x)]
        x = jax.nn.relu(max_pool(x, 3, 2, (1, 1)))  # The two commute, and this order has a quarter of the work.
        for stage in self.stages:
            for block in stage:
                x = block(x)
            levels.append(x)
        return levels


class ResidualBlock(nnx.Module):
    def __init__(
        self, inputs: int, outputs: int, stride: int, bottleneck: bool, dtype: DTypeLike, rngs: nnx.Rngs
    ) -> None:
        narrow = outputs // 4
        shapes = (
            [(inputs, narrow, 1, 1), (narrow, narrow, 3, stride), (narrow, outputs, 1, 1)]
            if bottleneck
            else [(inputs, outputs, 3, stride), (outputs, outputs, 3, 1)]
        )
        self.layers = nnx.List([NormedConv(*shape, dtype, rngs) for shape in shapes])
        self.shortcut = NormedConv(inputs, outputs, 1, stride, dtype, rngs) if inputs != outputs else None

    def __call__(self, x: Float[Array, "n H W c"]) -> Float[Array, "n h w o"]:
        *inner, last = self.layers
        residual = x
        for layer in inner:
            residual = jax.nn.relu(layer(residual))
        return jax.nn.relu(last(residual) + (x if self.shortcut is None else self.shortcut(x)))


class NormedConv(nnx.Module):
    """With PyTorch's batch norm, which unlike Flax's stores the unbiased variance."""

    def __init__(self, inputs: int, outputs: int, size: int, stride: int, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        self.conv = Conv(inputs, outputs, size, stride=stride, bias=False, dtype=dtype, rngs=rngs)
        self.scale, self.bias = nnx.Param(jnp.ones(outputs)), nnx.Param(jnp.zeros(outputs))
        self.mean, self.variance = nnx.BatchStat(jnp.zeros(outputs)), nnx.BatchStat(jnp.ones(outputs))
        self.use_running_average = True

    def __call__(self, x: Float[Array, "n H W c"]) -> Float[Array, "n h w o"]:
        y = self.conv(x)
        mean, variance = self.mean[...], self.variance[...]
        if not self.use_running_average:
            mean, count = y.mean((0, 1, 2)), y[..., 0].size
            variance = jnp.maximum(jnp.square(y).mean((0, 1, 2)) - jnp.square(mean), 0)
            self.mean[...] += _MOMENTUM * (mean - self.mean[...])
            self.variance[...] += _MOMENTUM * (variance * count / max(count - 1, 1) - self.variance[...])
        gain = self.scale[...] * jax.lax.rsqrt(variance + _EPSILON)
        return y * gain[None, None, None] + (self.bias[...] - mean * gain)[None, None, None]
