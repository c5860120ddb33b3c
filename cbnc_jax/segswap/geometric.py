"""The matcher that needs no training: mutual nearest neighbours, kept where their neighbours move with them.

No one homography is assumed. Every cell gets an affine map of its own, fitted to the trusted matches round it.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cbnc_jax.linalg import mixed_matmul
from cbnc_jax.segswap.fields import Flow, cell_centres, sample
from cbnc_jax.segswap.settings import GeometricConfig

Cosines = Float[Array, "h w H W"]


def cosines(a: Float[Array, "h w d"], b: Float[Array, "H W d"]) -> Cosines:
    """Of features of unit length."""
    return mixed_matmul(a.reshape(-1, a.shape[-1]), b.reshape(-1, b.shape[-1]).T).reshape(*a.shape[:2], *b.shape[:2])


def geometric_match(a: Float[Array, "h w d"], b: Float[Array, "H W d"], config: GeometricConfig) -> tuple[Flow, Flow]:
    forth, back = cosines(a, b), cosines(b, a)
    nearest = best_cell(forth), best_cell(back)
    flows = _follow(forth, *nearest, config), _follow(back, *nearest[::-1], config)
    return _agreed(*flows, config), _agreed(*flows[::-1], config)


def _follow(similarity: Cosines, nearest: Array, returning: Array, config: GeometricConfig) -> Flow:
    """Distances are in cells."""
    rows, columns, *other = similarity.shape
    here, scale = cell_centres(rows, columns) * np.float32([[[columns, rows]]]), np.float32([[other[::-1]]])
    there = nearest + 0.5
    round_trip = returning[nearest[..., 1], nearest[..., 0]] + 0.5 - here
    mutual = _closeness(round_trip, 1.0)
    trust = mutual * _company(there, mutual) ** 2
    for tolerance in config.tolerances:
        fitted = _local_affine(here, there, trust, config.reach * max(1, tolerance / 2))
        trust = mutual * _closeness(there - fitted, tolerance)
    support = blur(mutual * _closeness(there - fitted, config.tolerances[-1]), config.reach / 2)
    for _ in range(config.refinements):
        there, cosine = best_near(similarity, fitted)
        # A cell whose best match nearby is as good as its best anywhere has found its place.
        found = jnp.exp((cosine - similarity.max((2, 3))) / config.temperature) * _closeness(there - fitted, 1.5)
        fitted = _local_affine(here, there, found * (support + trust), config.reach)
    evidence = blur(trust * jax.nn.sigmoid((similarity.max((2, 3)) - config.least_cosine) / 0.05), config.reach / 2)
    return Flow(jax.nn.sigmoid((evidence / config.least_share - 1) * 5), fitted / scale)


def _agreed(flow: Flow, reverse: Flow, config: GeometricConfig) -> Flow:
    """Keeps the cells that land inside the other image, and that its field sends back."""
    rows, columns = flow.mask.shape
    gap = (sample(reverse.field, flow.field, "nearest") - cell_centres(rows, columns)) * np.float32([[[columns, rows]]])
    inside = jnp.all((flow.field >= 0) & (flow.field <= 1), -1)
    either = jnp.maximum(flow.mask, sample(reverse.mask, flow.field))
    return Flow(either * inside * _closeness(gap, 2.0), flow.field)


def best_cell(similarity: Cosines) -> Array:
    """As (column, row)."""
    flat = similarity.reshape(*similarity.shape[:2], -1)
    # XLA's argmax is not vectorised on a CPU, and its max is.
    index = jnp.where(flat == flat.max(-1, keepdims=True), jnp.arange(flat.shape[-1], dtype=jnp.float32)[None, None], 0)
    row, column = jnp.divmod(index.max(-1).astype(int), similarity.shape[3])
    return jnp.stack([column, row], -1)


def _company(there: Float[Array, "h w 2"], weight: Float[Array, "h w"], radius: int = 3) -> Float[Array, "h w"]:
    """The weighted share of a cell's neighbours whose matches are neighbours of its own, at any turn."""
    rows, columns = weight.shape
    steps = np.stack(np.meshgrid(*[np.arange(-radius, radius + 1)] * 2), -1).reshape(-1, 2)
    steps = steps[steps.any(1)]
    padded = jnp.pad(jnp.dstack([there, weight]), [(radius, radius)] * 2 + [(0, 0)])
    others = jax.vmap(lambda step: jax.lax.dynamic_slice(padded, (*step, 0), (rows, columns, 3)))(steps + radius)
    apart = jnp.linalg.norm(others[..., :2] - there[None], axis=-1)
    near = apart <= 1 + 1.5 * np.linalg.norm(steps, axis=1)[:, None, None]
    return jnp.mean(near * others[..., 2], 0)


def _local_affine(here: Array, there: Array, weight: Float[Array, "h w"], reach: float) -> Float[Array, "h w 2"]:
    """Moving least squares. The window has a long tail, so a cell with no trusted match near it follows far ones."""
    centre = here.mean((0, 1), keepdims=True)
    x, y, u, v = (*jnp.moveaxis(here - centre, -1, 0), *jnp.moveaxis(there - centre, -1, 0))
    terms = (weight + 1e-9)[None] * jnp.stack(
        [jnp.ones_like(x), x, y, u, v, x * x, x * y, y * y, x * u, y * u, x * v, y * v]
    )
    sums = blur(terms, reach) + 0.02 * blur(terms, 3 * reach) + 1e-4 * terms.mean((1, 2), keepdims=True)
    mx, my, mu, mv, xx, xy, yy, xu, yu, xv, yv = sums[1:] / sums[:1]
    xx, xy, yy = xx - mx * mx + 0.05, xy - mx * my, yy - my * my + 0.05
    # The cell's offset from the window's mean, through the inverse of the window's covariance.
    dx, dy = jnp.stack([yy * (x - mx) - xy * (y - my), xx * (y - my) - xy * (x - mx)]) / (xx * yy - xy * xy)[None]
    fitted = [mu + (xu - mx * mu) * dx + (yu - my * mu) * dy, mv + (xv - mx * mv) * dx + (yv - my * mv) * dy]
    return jnp.stack(fitted, -1) + centre


def best_near(similarity: Cosines, guess: Float[Array, "h w 2"]) -> tuple[Float[Array, "h w 2"], Float[Array, "h w"]]:
    """The peak of the similarity in the 5 x 5 cells round each guess, to a fraction of a cell, and its height."""
    rows, columns, other_rows, other_columns = similarity.shape
    steps = np.stack(np.meshgrid(*[np.arange(-2, 3)] * 2), -1).reshape(1, 1, -1, 2)
    cells = jnp.floor(guess).astype(int)[:, :, None] + steps
    inside = jnp.all((cells >= 0) & (cells < np.array([[[[other_columns, other_rows]]]])), -1)
    index = jnp.where(inside, cells[..., 1] * other_columns + cells[..., 0], 0)
    values = jnp.where(inside, jnp.take_along_axis(similarity.reshape(rows, columns, -1), index, -1), -1)
    return jnp.sum(jax.nn.softmax(values / 0.04)[..., None] * (cells + 0.5), 2), values.max(-1)


def _closeness(offsets: Float[Array, "h w 2"], scale: float) -> Float[Array, "h w"]:
    return jnp.exp(-jnp.square(offsets).sum(-1) / (2 * scale**2))


def blur(maps: Float[Array, "*c h w"], sigma: float) -> Float[Array, "*c h w"]:
    def weights(size: int) -> np.ndarray:
        bell = np.exp(-0.5 * (np.subtract.outer(*[np.arange(size, dtype=np.float32)] * 2) / sigma) ** 2)
        return np.where(bell > 1e-6, bell, 0) / bell.sum(1, keepdims=True)

    return jnp.einsum("ya,...ab,xb->...yx", weights(maps.shape[-2]), maps, weights(maps.shape[-1]), precision="highest")
