"""The matcher that needs no training: mutual nearest neighbours, kept where their neighbours move with them.

No one homography is assumed. Every patch gets an affine map of its own, fitted to the trusted matches round it.
"""

import cv2
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy import ndimage, special

from cbnc_jax.linalg import mixed_matmul
from cbnc_jax.segswap.fields import Flow, in_patches, patch_centres, sample
from cbnc_jax.segswap.settings import GeometricConfig

Cosines = Float[Array, "h w H W"]

_NARROW, _BETTER = 0.35, 0.04  # The second reach as a share of the first, and the gain in cosine that it must bring.
_TAIL = 0.02
_PEAK_WIDTH = 0.04

# As shares of the pair's best cosine, which is far lower between night and day than between two copies.
_EDGE, _PEAK = 0.6, 0.8
_LEAST_COSINE, _FEWEST_PATCHES = 0.3, 4


def cosines(a: Float[Array, "h w d"], b: Float[Array, "H W d"]) -> Cosines:
    """Of features of unit length."""
    return mixed_matmul(a.reshape(-1, a.shape[-1]), b.reshape(-1, b.shape[-1]).T).reshape(*a.shape[:2], *b.shape[:2])


def geometric_match(a: Float[Array, "h w d"], b: Float[Array, "H W d"], config: GeometricConfig) -> tuple[Flow, Flow]:
    forth = cosines(a, b)
    back = forth.reshape(a[..., 0].size, -1).T.reshape(*b.shape[:2], *a.shape[:2])
    nearest = best_patch(forth), best_patch(back)
    flows = _follow(forth, *nearest, config), _follow(back, *nearest[::-1], config)
    return _agreed(*flows), _agreed(*flows[::-1])


def _follow(similarity: Cosines, nearest: Array, returning: Array, config: GeometricConfig) -> Flow:
    """Distances are in patches. `nearest` is each patch's best match, and `returning` the other image's."""
    here = patch_centres(*similarity.shape[:2]) * in_patches(similarity.shape)
    there = nearest + 0.5
    round_trip = returning[nearest[..., 1], nearest[..., 0]] + 0.5 - here
    mutual = _closeness(round_trip, 1.0)
    best, start = similarity.max(3).max(2), mutual * _neighbour_support(there, mutual) ** 2

    def settle(reach: Array) -> tuple[Array, Array, Array]:
        def distrust(trust: Array, tolerance: Array) -> tuple[Array, Array]:
            fitted = _local_affine(here, there, trust, reach * jnp.maximum(1, tolerance / 2))
            return mutual * _closeness(there - fitted, tolerance), fitted

        trust, fits = jax.lax.scan(distrust, start, jnp.array(config.tolerances, jnp.float32))
        support = trust + blur(trust, reach / 2)

        def look_again(_: Array, fitted: Array) -> Array:
            peak, cosine = best_near(similarity, fitted)
            # A patch whose best match nearby is as good as its best anywhere has found its place.
            found = jnp.exp((cosine - best) / config.temperature) * _closeness(peak - fitted, 1.5)
            return _local_affine(here, peak, found * support, reach)

        fitted = jax.lax.fori_loop(0, config.refinements, look_again, fits[-1])
        evidence = blur(trust * jax.nn.sigmoid((best - config.least_cosine) / 0.05), reach / 2)
        return fitted, evidence, blur(_cosine_at(similarity, fitted), 1.5)

    # A wide reach is steadier. A narrow one takes over where its matches look better, as where two motions meet.
    fitted, evidence, cosine = jax.lax.map(settle, config.reach * jnp.array([1, _NARROW]))
    narrow = cosine[1] > cosine[0] + _BETTER
    mask = jax.nn.sigmoid((jnp.where(narrow, evidence[1], evidence[0]) / config.least_share - 1) * 5)
    return Flow(mask, jnp.where(narrow[..., None], fitted[1], fitted[0]) / in_patches(similarity.shape[2:]))


def _cosine_at(similarity: Cosines, places: Float[Array, "h w 2"]) -> Float[Array, "h w"]:
    column, row = jnp.unstack(jnp.floor(places).astype(int), axis=-1)
    inside = row.clip(0, similarity.shape[2] - 1), column.clip(0, similarity.shape[3] - 1)
    return similarity[(*jnp.indices(row.shape), *inside)]


def _agreed(flow: Flow, reverse: Flow) -> Flow:
    """Keeps the patches that land inside the other image, and that its field sends back."""
    rows, columns = flow.mask.shape
    gap = (sample(reverse.field, flow.field, "nearest") - patch_centres(rows, columns)) * in_patches((rows, columns))
    inside = jnp.all((flow.field >= 0) & (flow.field <= 1), -1)
    either = jnp.maximum(flow.mask, sample(reverse.mask, flow.field))
    return Flow(either * inside * _closeness(gap, 2.0), flow.field)


def best_patch(similarity: Cosines) -> Array:
    """As (column, row)."""
    # XLA's argmax is not vectorised on a CPU, and its max is.
    row = similarity.max(3).argmax(2)
    column = jnp.take_along_axis(similarity, row[..., None, None], 2)[:, :, 0].argmax(2)
    return jnp.stack([column, row], -1)


def _neighbour_support(
    there: Float[Array, "h w 2"], weight: Float[Array, "h w"], radius: int = 3
) -> Float[Array, "h w"]:
    """The weighted share of a patch's neighbours whose matches are neighbours of its own, at any rotation."""
    rows, columns = weight.shape
    steps = np.stack(np.meshgrid(*[np.arange(-radius, radius + 1)] * 2), -1).reshape(-1, 2)
    steps = steps[steps.any(1)]
    padded = jnp.pad(jnp.dstack([there, weight]), [(radius, radius)] * 2 + [(0, 0)])
    others = jax.vmap(lambda step: jax.lax.dynamic_slice(padded, (*step, 0), (rows, columns, 3)))(steps + radius)
    apart = jnp.linalg.norm(others[..., :2] - there[None], axis=-1)
    near = apart <= 1 + 1.5 * np.linalg.norm(steps, axis=1)[:, None, None]
    return jnp.mean(near * others[..., 2], 0)


def _local_affine(here: Array, there: Array, weight: Float[Array, "h w"], reach: Array) -> Float[Array, "h w 2"]:
    """Moving least squares. The window has a long tail, so a patch with no trusted match near it follows far ones."""
    centre = here.mean((0, 1), keepdims=True)
    x, y, u, v = (*jnp.moveaxis(here - centre, -1, 0), *jnp.moveaxis(there - centre, -1, 0))
    terms = jnp.stack([jnp.ones_like(x), x, y, u, v, x * x, x * y, y * y, x * u, y * u, x * v, y * v])
    terms *= (weight + 1e-9)[None]
    sums = blur(terms, reach) + _TAIL * blur(terms, 3 * reach) + _TAIL**2 / 4 * terms.mean((1, 2), keepdims=True)
    mx, my, mu, mv, xx, xy, yy, xu, yu, xv, yv = sums[1:] / sums[:1]
    xx, xy, yy = xx - mx * mx + 0.05, xy - mx * my, yy - my * my + 0.05
    # The patch's offset from the window's mean, through the inverse of the window's covariance.
    dx, dy = jnp.stack([yy * (x - mx) - xy * (y - my), xx * (y - my) - xy * (x - mx)]) / (xx * yy - xy * xy)[None]
    fitted = [mu + (xu - mx * mu) * dx + (yu - my * mu) * dy, mv + (xv - mx * mv) * dx + (yv - my * mv) * dy]
    return jnp.stack(fitted, -1) + centre


def best_near(similarity: Cosines, guess: Float[Array, "h w 2"]) -> tuple[Float[Array, "h w 2"], Float[Array, "h w"]]:
    """The peak of the similarity in the 5 x 5 patches round each guess, to a fraction of a patch, and its height."""
    rows, columns, other_rows, other_columns = similarity.shape
    steps = np.stack(np.meshgrid(*[np.arange(-2, 3)] * 2), -1).reshape(1, 1, -1, 2)
    patches = jnp.floor(guess).astype(int)[:, :, None] + steps
    inside = jnp.all((patches >= 0) & (patches < np.array([[[[other_columns, other_rows]]]])), -1)
    index = jnp.where(inside, patches[..., 1] * other_columns + patches[..., 0], 0)
    values = jnp.where(inside, jnp.take_along_axis(similarity.reshape(rows, columns, -1), index, -1), -1)
    peak, top = values.max(-1, keepdims=True), jnp.take_along_axis(patches, values.argmax(-1)[..., None, None], 2)
    # Only the patches next to the highest, or a wide plateau would pull the peak towards the middle of the window.
    weights = jnp.exp((values - peak) / _PEAK_WIDTH) * (jnp.abs(patches - top).max(-1) <= 1)
    return jnp.sum(weights[..., None] * (patches + 0.5), 2) / weights.sum(-1, keepdims=True), peak[..., 0]


def _closeness(offsets: Float[Array, "h w 2"], scale: float | Array) -> Float[Array, "h w"]:
    return jnp.exp(-jnp.square(offsets).sum(-1) / (2 * scale**2))


def blur(maps: Float[Array, "*c h w"], sigma: float | Array) -> Float[Array, "*c h w"]:
    def weights(size: int) -> Array:
        bell = jnp.exp(-0.5 * jnp.square(np.subtract.outer(*[np.arange(size, dtype=np.float32)] * 2) / sigma))
        return jnp.where(bell > 1e-6, bell, 0) / bell.sum(1, keepdims=True)

    return jnp.einsum("ya,...ab,xb->...yx", weights(maps.shape[-2]), maps, weights(maps.shape[-1]), precision="highest")


def outlined(flow: Flow, cosines: Float[np.ndarray, "h w"]) -> Flow:
    """Keeps the patches whose features agree with their match's, in the regions where some agree nearly best."""
    agreement = cv2.GaussianBlur(cosines, (0, 0), 0.7)
    best = agreement.max(initial=0, where=flow.mask > 0.5)
    mask = np.minimum(flow.mask, special.expit(20 * (agreement - max(_EDGE * best, _LEAST_COSINE))))
    regions, _ = ndimage.label(mask > 0.5)
    sizes, peaks = np.bincount(regions.ravel()), np.bincount(regions.ravel(), agreement.ravel() > _PEAK * best)
    kept = (sizes >= _FEWEST_PATCHES) & (peaks > 0)
    kept[0] = False
    # With their soft rim, which places the outline between two patches.
    return Flow(mask * ndimage.binary_dilation(kept[regions]), flow.field)
