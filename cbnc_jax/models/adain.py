"""Style transfer by adaptive instance normalisation (Huang and Belongie), and the loading of its published weights."""

from pathlib import Path

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from cbnc_jax.models.conv import Conv, max_pool
from cbnc_jax.models.porting import Rule, conv_rules, port, read_tensors

# Each convolution's number in the published files, and its channels. The files count paddings and ReLUs too.
_ENCODER = {2: 64, 5: 64, 9: 128, 12: 128, 16: 256, 19: 256, 22: 256, 25: 256, 29: 512}
_DECODER = {1: 256, 5: 256, 8: 256, 11: 256, 14: 128, 18: 128, 21: 64, 25: 64, 28: 3}
_POOL_BEFORE, _ENLARGE_BEFORE = (9, 16, 29), (5, 18, 25)


class AdaIN(nnx.Module):
    def __init__(self, dtype: DTypeLike = jnp.float32, *, rngs: nnx.Rngs) -> None:
        def stack(inputs: int, widths: dict[int, int]) -> nnx.List:
            shapes = zip((inputs, *widths.values()), widths.values(), strict=False)
            return nnx.List([Conv(*shape, 3, dtype=dtype, rngs=rngs) for shape in shapes])

        self.colours = Conv(3, 3, 1, rngs=rngs)
        self.encoder, self.decoder = stack(3, _ENCODER), stack(512, _DECODER)

    def __call__(
        self, content: Float[Array, "n H W 3"], style: Float[Array, "n _H _W 3"], strength: Float[Array, ""]
    ) -> Float[Array, "n H W 3"]:
        """RGB from 0 to 1, with sides that are multiples of 8."""
        features, wanted = self.encode(content), self.encode(style)
        (mean, spread), (new_mean, new_spread) = _statistics(features), _statistics(wanted)
        x = features + strength * ((features - mean) / spread * new_spread + new_mean - features)
        for number, layer in zip(_DECODER, self.decoder, strict=True):
            x = jax.nn.relu(_reflected(layer, x.repeat(2, 1).repeat(2, 2) if number in _ENLARGE_BEFORE else x))
        return jnp.minimum(x, 1)

    def encode(self, images: Float[Array, "n H W 3"]) -> Float[Array, "n h w 512"]:
        """The normalised VGG-19, as far as relu4_1."""
        x = self.colours(images)
        for number, layer in zip(_ENCODER, self.encoder, strict=True):
            x = jax.nn.relu(_reflected(layer, max_pool(x, 2, 2, (0, 1)) if number in _POOL_BEFORE else x))
        return x


def load_adain(folder: Path, dtype: DTypeLike = jnp.float32) -> AdaIN:
    """`folder` holds the PyTorch port's vgg_normalised.pth and decoder.pth."""
    files = {"encoder": "vgg_normalised.pth", "decoder": "decoder.pth"}
    tensors = {f"{part}.{k}": v for part, file in files.items() for k, v in read_tensors(folder / file).items()}
    rules = [*conv_rules(r"encoder\.0", "colours"), Rule(r"encoder\.[3-5]\d\..*", None)]
    for part, numbers in (("encoder", _ENCODER), ("decoder", _DECODER)):
        for index, number in enumerate(numbers):
            rules += conv_rules(rf"{part}\.{number}", f"{part}.{index}")
    return port(lambda: AdaIN(dtype, rngs=nnx.Rngs(0)), tensors, rules, str(folder))


def _reflected(layer: Conv, x: Float[Array, "n h w c"]) -> Float[Array, "n h w o"]:
    return layer(jnp.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)], "reflect"))[:, 1:-1, 1:-1]


def _statistics(x: Float[Array, "n h w c"]) -> tuple[Array, Array]:
    return x.mean((1, 2), keepdims=True), jnp.sqrt(x.var((1, 2), ddof=1, keepdims=True) + 1e-5)
