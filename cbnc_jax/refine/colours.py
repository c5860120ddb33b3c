"""Local colour models: GrabCut's data term, as dense arithmetic that batches on any device."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from cbnc_jax.linalg import exact_matmul

Plane = Float[Array, "H W"]

_CHROMA = 4.0  # Hue tells objects apart better than brightness, which shading changes.
_PALETTE_BLUR = 5e-3
_UNSEEN = 3.5e-3  # The count that a colour has where it does not occur.


def opponent_colours(rgb: Float[Array, "H W 3"]) -> Float[Array, "3 H W"]:
    red, green, blue = jnp.moveaxis(rgb, -1, 0)
    return jnp.stack([(red + green + blue) / 3, _CHROMA * (red - green), _CHROMA * ((red + green) / 2 - blue)])


def colour_evidence(
    membership: Float[Array, "k H W"], rows: Float[Array, "H a"], columns: Float[Array, "W b"]
) -> Callable[[Plane], Plane]:
    """From a belief in the object to each pixel's log odds by its colour. Colours are counted round anchors."""

    def count(weights: Float[Array, "k H W"]) -> Float[Array, "k a b"]:
        return exact_matmul((rows / rows.sum(0)[None]).T, exact_matmul(weights, columns / columns.sum(0)[None]))

    def spread(counts: Float[Array, "k a b"]) -> Float[Array, "k H W"]:
        return exact_matmul(exact_matmul(rows / rows.sum(1)[:, None], counts), (columns / columns.sum(1)[:, None]).T)

    everything = count(membership)

    def evidence(belief: Plane) -> Plane:
        inside = count(membership * belief[None])
        outside = jnp.maximum(everything - inside, 0)
        # The object is only half normalised: a few stray pixels should not claim their colour for it.
        likelihood = inside / jnp.sqrt(inside.sum(0)[None] + 0.01) + _UNSEEN
        odds = likelihood / (outside / (outside.sum(0)[None] + 0.01) + _UNSEEN)
        return sum_planes(membership * spread(jnp.log(odds)))

    return evidence


def anchor_weights(length: int, count: int, reach: float) -> Float[Array, "length a"]:
    """How much each pixel along a side counts at each anchor. `reach` is a share of the side."""
    pixels, anchors = ((jnp.arange(n, dtype=jnp.float32) + 0.5) / n for n in (length, count))
    return jnp.exp(-jnp.square((pixels[:, None] - anchors[None]) / reach) / 2)


def palette_membership(colours: Float[Array, "3 H W"], size: int) -> Float[Array, "k H W"]:
    """Soft k-means, started from the colours farthest apart so that a small object gets its own."""
    points = colours[:, ::4, ::4].reshape(3, -1)

    def distances(samples: Float[Array, "3 ..."], palette: Float[Array, "k 3"]) -> Float[Array, "k ..."]:
        centres = palette.reshape(*palette.shape, *[1] * (samples.ndim - 1))
        return sum_planes([jnp.square(samples[None, channel] - centres[:, channel]) for channel in range(3)])

    def farthest(nearest: Float[Array, "n"], _: None) -> tuple[Array, Array]:
        colour = points[:, nearest.argmax()]
        return jnp.minimum(nearest, distances(points, colour[None])[0]), colour

    def recentre(_: Array, palette: Float[Array, "k 3"]) -> Float[Array, "k 3"]:
        members = jax.nn.one_hot(distances(points, palette).argmin(0), size, axis=0)
        return (exact_matmul(members, points.T) + 1e-3 * palette) / (members.sum(1)[:, None] + 1e-3)

    _, palette = jax.lax.scan(farthest, distances(points, points.mean(1)[None])[0], length=size)
    palette = jax.lax.fori_loop(0, 3, recentre, palette)
    blur = _PALETTE_BLUR + distances(points, palette).min(0).mean() / 2
    # A colour too far from the whole palette for float32 belongs to all of it alike.
    weights = jnp.exp(-jnp.minimum(distances(colours, palette) / blur, 60))
    return weights / sum_planes(weights)[None]


def sum_planes(planes: Array | list[Array]) -> Array:
    """On a CPU, XLA fuses these additions, and is twenty times slower at `planes.sum(0)`."""
    return functools.reduce(jnp.add, planes)
