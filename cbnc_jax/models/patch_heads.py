"""Two small networks on DINOv2's tokens: one says which patches are of some object, and one trims a coarse mask."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from cbnc_jax.linalg import TINY, unit
from cbnc_jax.models import folding, hub
from cbnc_jax.models.layers import linear
from cbnc_jax.models.own_files import read_weights

KIND, WEIGHTS = "trained pair of patch heads", hub.PATCH_HEADS

_WIDTH = 48
_ODDS = 1e-4, 1 - 1e-4


class PatchHeads(nnx.Module):
    """`backbone` is the digest of the only weights whose tokens these heads understand."""

    def __init__(self, channels: int, backbone: str, *, rngs: nnx.Rngs) -> None:
        self.channels, self.backbone = channels, backbone
        self.objectness = linear(channels, 1, jnp.float32, rngs)
        self.project = linear(2 * channels, _WIDTH, jnp.float32, rngs)
        self.level = linear(2, _WIDTH, jnp.float32, rngs)
        self.mixes = nnx.List([linear(9 * _WIDTH, _WIDTH, jnp.float32, rngs) for _ in range(2)])
        self.out = linear(_WIDTH, 1, jnp.float32, rngs)

    def __call__(
        self, tokens: Float[Array, "*n h w d"], early_tokens: Float[Array, "*n h w d"]
    ) -> tuple[Float[Array, "*n h w"], Float[Array, "*n h w c"]]:
        """The log odds that a patch is of an object, whatever its class, and the cues that `trim` reads."""
        late, early = (self.channels**0.5 * unit(x.astype(jnp.float32)) for x in (tokens, early_tokens))
        return self.objectness(late)[..., 0], self.project(jnp.concatenate([late, early], -1))

    def trim(self, cues: Float[Array, "h w c"], coarse: Float[Array, "h w"], grid: folding.Grid) -> Float[Array, "h w"]:
        """The logit of the share of each patch that the object covers.

        Tokens round an object resemble it, so a cut has a halo about a patch wide. The cues are taken relative to the
        object's own, which leaves little of its class in them.
        """
        weights = jnp.square(coarse)[..., None]
        relative = cues - jnp.sum(weights * cues, (0, 1), keepdims=True) / (weights.sum() + TINY)
        level = jnp.stack([4 * coarse - 2, jax.scipy.special.logit(coarse.clip(*_ODDS)) / 2], -1)
        x = jax.nn.relu(relative + self.level(level))
        rows, columns = (places[..., None] for places in folding.places(grid, coarse.shape))
        down, on = np.indices((3, 3), np.int32).reshape(2, 1, 1, 9) - 1
        for mix in self.mixes:
            x += jax.nn.relu(mix(folding.read_at(x, grid, rows + down, columns + on).reshape(*coarse.shape, -1)))
        return self.out(x)[..., 0] + level[..., 0]


def load_patch_heads(folder: Path | None = None) -> PatchHeads:
    """From the folder of a run of `python -m train.coseg`. By default, those that are shipped."""
    weights = read_weights(hub.shipped(WEIGHTS, folder), KIND)
    return weights.fill(lambda: PatchHeads(weights.facts["channels"], weights.facts["backbone"], rngs=nnx.Rngs(0)))
