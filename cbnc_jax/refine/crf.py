"""A mean-field CRF with local colour models: GrabCut's two terms, as dense arithmetic that batches on any device."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, UInt8

from cbnc_jax.linalg import exact_matmul
from cbnc_jax.refine.refiner import upsample
from cbnc_jax.refine.settings import CrfConfig

# Four near neighbours, four diagonal and four far: the far ones carry a label across a region in few sweeps.
_NEIGHBOURS = [(a * y, a * x) for a in (1, -1) for y, x in [(0, 1), (1, 0), (2, 2), (2, -2), (0, 5), (5, 0)]]
_SWEEPS = 4
_ANCHORS = 16  # Colours are counted round this many points a side.
_CHROMA = 4.0  # Hue tells objects apart better than brightness, which shading changes.
_EDGE_CONTRAST = 8.0  # In mean squared differences of adjacent pixels.
_PALETTE_BLUR = 5e-3
_UNSEEN = 3.5e-3  # The count that a colour has where it does not occur.
_BIAS = -0.35


def crf_refine(
    image: UInt8[Array, "H W 3"], soft: Float[Array, "h w"], config: CrfConfig | None = None
) -> Float[Array, "H W"]:
    """The probability of the object at each pixel."""
    config = config or CrfConfig()
    red, green, blue = jnp.moveaxis(image / 255, -1, 0)
    colours = jnp.stack([(red + green + blue) / 3, _CHROMA * (red - green), _CHROMA * ((red + green) / 2 - blue)])
    prior = upsample(image, jax.scipy.special.logit(jnp.clip(soft, 1e-5, 1 - 1e-5)))
    membership = _palette_membership(colours, config.palette)
    rows, columns = (_anchor_weights(length, config.reach) for length in prior.shape)
    links = config.smoothness * _links(colours)

    def count(weights: Float[Array, "k H W"]) -> Float[Array, "k a a"]:
        return exact_matmul((rows / rows.sum(0)[None]).T, exact_matmul(weights, columns / columns.sum(0)[None]))

    def spread(counts: Float[Array, "k a a"]) -> Float[Array, "k H W"]:
        return exact_matmul(exact_matmul(rows / rows.sum(1)[:, None], counts), (columns / columns.sum(1)[:, None]).T)

    everything = count(membership)

    def one_round(_: Array, belief: Float[Array, "H W"]) -> Float[Array, "H W"]:
        inside = count(membership * belief[None])
        outside = jnp.maximum(everything - inside, 0)
        # The object is only half normalised: a few stray pixels should not claim their colour for it.
        likelihood = inside / jnp.sqrt(inside.sum(0)[None] + 0.01) + _UNSEEN
        odds = likelihood / (outside / (outside.sum(0)[None] + 0.01) + _UNSEEN)
        evidence = prior + config.colour_weight * _sum_planes(membership * spread(jnp.log(odds))) + _BIAS

        def sweep(_: Array, vote: Float[Array, "H W"]) -> Float[Array, "H W"]:
            pull = sum(link * neighbour for link, neighbour in zip(links, _neighbours(vote), strict=True))
            return jnp.tanh((evidence + pull) / 2)

        return (1 + jax.lax.fori_loop(0, _SWEEPS, sweep, jnp.tanh(evidence / 2))) / 2

    return jax.lax.fori_loop(0, config.rounds, one_round, jax.nn.sigmoid(2.5 * prior))


def _palette_membership(colours: Float[Array, "3 H W"], size: int) -> Float[Array, "k H W"]:
    """Soft k-means, started from the colours farthest apart so that a small object gets its own."""
    points = colours[:, ::4, ::4].reshape(3, -1)

    def distances(samples: Float[Array, "3 ..."], palette: Float[Array, "k 3"]) -> Float[Array, "k ..."]:
        centres = palette.reshape(*palette.shape, *[1] * (samples.ndim - 1))
        return _sum_planes([jnp.square(samples[None, channel] - centres[:, channel]) for channel in range(3)])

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
    return weights / _sum_planes(weights)[None]


def _sum_planes(planes: Array | list[Array]) -> Array:
    """On a CPU, XLA fuses these additions, and is twenty times slower at `planes.sum(0)`."""
    return functools.reduce(jnp.add, planes)


def _anchor_weights(length: int, reach: float) -> Float[Array, "length a"]:
    pixels, anchors = ((jnp.arange(n, dtype=jnp.float32) + 0.5) / n for n in (length, _ANCHORS))
    return jnp.exp(-jnp.square((pixels[:, None] - anchors[None]) / reach) / 2)


def _links(colours: Float[Array, "3 H W"]) -> Float[Array, "neighbours H W"]:
    """Near one between pixels of like colour, and near zero across an edge."""
    differences = jnp.stack([_sum_planes(jnp.square(colours - shifted)) for shifted in _neighbours(colours)])
    return jnp.exp(-differences / (_EDGE_CONTRAST * differences[:2].mean() + 1e-5))


def _neighbours(x: Float[Array, "*c H W"]) -> list[Float[Array, "*c H W"]]:
    margin = max(max(offset) for offset in _NEIGHBOURS)
    height, width = x.shape[-2:]
    padded = jnp.pad(x, [(0, 0)] * (x.ndim - 2) + [(margin, margin)] * 2, mode="edge")
    return [padded[..., margin + y :, margin + x :][..., :height, :width] for y, x in _NEIGHBOURS]
