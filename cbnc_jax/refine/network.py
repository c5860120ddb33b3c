"""The outline network: a small U-Net that reads the photo, the coarse mask, and what the colours say."""

import itertools
import math
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Num, UInt8

from cbnc_jax.models import hub
from cbnc_jax.models.conv import enlarge
from cbnc_jax.models.layers import kernel_init
from cbnc_jax.models.own_files import read_weights
from cbnc_jax.refine.colours import anchor_weights, colour_evidence, opponent_colours, palette_membership
from cbnc_jax.refine.links import colour_links, smoothed

KIND, WEIGHTS = "trained outline network", hub.OUTLINES


_WIDTHS = (16, 32, 48, 64)  # At a half, a quarter, an eighth and a sixteenth of the side.
_PALETTE = 24
_SURE, _PULL, _SWEEPS = 7.0, 4.0, 5
_REACH = 8  # How far a colour's evidence carries, in pixels of the first level.


class OutlineNetwork(nnx.Module):
    """A `Refiner`. It is best where a patch of the coarse mask spans 7 to 14 pixels."""

    def __init__(self, *, rngs: nnx.Rngs) -> None:
        def conv(inputs: int, outputs: int, size: int, stride: int = 1) -> nnx.Conv:
            return nnx.Conv(inputs, outputs, (size, size), stride, kernel_init=kernel_init, rngs=rngs)

        steps = list(itertools.pairwise(_WIDTHS))
        self.stem = conv(18, _WIDTHS[0], 3)
        self.downs = nnx.List([conv(finer, width, 3, stride=2) for finer, width in steps])
        self.mixes = nnx.List([conv(width, width, 3) for _, width in steps])
        self.ups = nnx.List([conv(width, finer, 1) for finer, width in steps])
        self.merges = nnx.List([conv(finer, finer, 3) for finer, _ in steps])
        self.draft = conv(_WIDTHS[1], 1, 1)
        self.recount = conv(4, _WIDTHS[0], 1)
        self.head = conv(_WIDTHS[0], 4, 3)

    def __call__(self, image: UInt8[Array, "H W 3"], soft: Float[Array, "h w"]) -> Float[Array, "H W"]:
        """Where `soft` is exactly 0 or 1 it is taken as given, and the outline keeps to each patch's share."""
        # The levels line up only where each has half the side of the last.
        fitted = jax.image.resize(image, (*(-(-side // 16) * 16 for side in image.shape[:2]), 3), "linear")
        return jax.nn.sigmoid(jax.image.resize(self.logits(fitted[None], soft[None])[1][0], image.shape[:2], "linear"))

    def from_guess(self, image: UInt8[Array, "H W 3"], soft: Float[Array, "h w"]) -> Float[Array, "H W"]:
        """The `Refiner` for a cut's mask, which may be wrong anywhere."""
        return settled(image, self(image, as_guess(soft)))

    def logits(
        self, images: Num[Array, "n H W 3"], soft: Float[Array, "n h w"]
    ) -> tuple[Float[Array, "n _rows _columns"], Float[Array, "n H W"]]:
        """A draft at half the size, under which the colours are counted again, and the final mask.

        The sides are multiples of 16.
        """
        n, height, width, _ = images.shape
        half = rows, columns = height // 2, width // 2
        corners = [images[:, y::2, x::2] / 255 for y in (0, 1) for x in (0, 1)]
        membership = jax.vmap(lambda rgb: palette_membership(opponent_colours(rgb), _PALETTE))(sum(corners) / 4)

        def by_colour(belief: Float[Array, "n rows columns"], reach: int) -> Float[Array, "n rows columns"]:
            anchors = [anchor_weights(side, math.ceil(side / reach), reach / side) for side in half]
            return jax.vmap(lambda colours, one: colour_evidence(colours, *anchors)(one))(membership, belief) / 2

        prior = jax.image.resize(soft, (n, *half), "cubic").clip(0, 1)
        odds = jax.scipy.special.logit(prior.clip(0.02, 0.98))
        is_given = jax.nn.relu(50 * jnp.abs(prior - 0.5) - 23)
        first = by_colour(prior**2, _REACH)
        belief = jax.nn.sigmoid(odds + 4 * first)
        second = by_colour(belief, _REACH)
        clues = [odds / 2, is_given, first, second, by_colour(belief, 4 * _REACH), jnp.tanh(odds / 2 + 2 * second)]
        levels = [jax.nn.relu(self.stem(jnp.concatenate([*(4 * c - 2 for c in corners), jnp.stack(clues, -1)], -1)))]
        for down, mix in zip(self.downs, self.mixes, strict=True):
            x = jax.nn.relu(down(levels[-1]))
            levels.append(jax.nn.relu(x + mix(x) / 2))

        def rise(x: Array, level: int, extra: Array | float = 0) -> Array:
            x = (levels[level] + enlarge(self.ups[level](x), levels[level].shape[1:3]) + extra) / 2
            return jax.nn.relu(x + self.merges[level](jax.nn.relu(x)))

        x = rise(rise(levels[3], 2), 1)
        draft = enlarge(self.draft(x), half)[..., 0] + odds
        belief = jax.lax.stop_gradient(jax.nn.sigmoid(draft))
        patches = jax.image.resize(belief, (n, rows // 4, columns // 4), "linear")
        missed = prior - jax.image.resize(patches, belief.shape, "cubic")
        clues = [
            4 * belief - 2,
            by_colour(belief, _REACH),
            4 * missed,
            8 * missed * is_given.mean((1, 2), keepdims=True),
        ]
        x = rise(x, 0, self.recount(jnp.stack(clues, -1)))
        fine = (self.head(x) + draft[..., None]).reshape(n, *half, 2, 2).swapaxes(2, 3)
        return draft, fine.reshape(n, height, width)


def as_guess[Soft: (Array, np.ndarray)](soft: Soft) -> Soft:
    return 0.06 + 0.88 * soft


def settled(image: UInt8[Array, "H W 3"], belief: Float[Array, "H W"]) -> Float[Array, "H W"]:
    """Where the network is unsure, neighbours of like colour decide together."""
    odds = jax.scipy.special.logit(belief).clip(-_SURE, _SURE)
    return jax.nn.sigmoid(smoothed(odds / 2, _PULL * colour_links(opponent_colours(image / 255)), _SWEEPS))


def load_outline_network(folder: Path | None = None) -> OutlineNetwork:
    """From the folder of a run of `python -m train.coseg`. By default, the one that is shipped."""
    weights = read_weights(hub.shipped(WEIGHTS, folder), KIND)
    return weights.fill(lambda: OutlineNetwork(rngs=nnx.Rngs(0)))
