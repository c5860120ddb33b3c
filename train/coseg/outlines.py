"""The samples and the loss of the outline network."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from cbnc_jax.io.pixels import Pixels, resize
from cbnc_jax.refine.network import OutlineNetwork, as_guess
from train.coseg.lessons import Lesson
from train.coseg.scenes import CutOut, Plane, compose, photographed, rough_mask
from train.loop import Scalars

_SIDE = 112
_PATCH = (8.0, 13.5)  # The pixels that a patch spans.

Seen = Sequence[tuple[Lesson, Float[np.ndarray, "3 h w"]]]  # With the masks that the cut and the heads give.
Sample = tuple[Pixels, Plane, Plane]


class Sources(NamedTuple):
    """Real photos have real edges and uncertain labels, and pasted scenes the reverse."""

    seen: Sequence[Seen]  # Photos, mosaics and pasted scenes.
    cut_outs: Sequence[CutOut]
    grounds: Sequence[Pixels]


def outline_sample(sources: Sources, index: int, rng: np.random.Generator) -> Sample:
    """An image, a coarse mask of it at half its size, and the truth."""
    grid = (round(_SIDE / rng.uniform(*_PATCH)), round(_SIDE / rng.uniform(*_PATCH)))
    if rng.random() < 0.45:
        pixels, alpha = compose(sources.cut_outs, sources.grounds, _SIDE, rng)
        coarse = rough_mask(alpha, grid, rng)
    else:
        seen = sources.seen[kind := rng.choice(3, p=[0.5, 0.3, 0.2])]
        pixels, coarse, alpha = _crop(*seen[int(rng.integers(len(seen))) if kind else index], rng)
    if rng.random() > 0.15:
        return pixels, as_guess(_doubted(resize(coarse, (_SIDE // 2,) * 2).clip(0, 1), rng)), alpha
    # A mask that is given may have been drawn loosely, and must still be kept to.
    if rng.random() < 0.6:
        alpha = np.clip(0.5 + 8 * (cv2.GaussianBlur(alpha, (0, 0), rng.uniform(1.5, 4)) - rng.uniform(0.3, 0.55)), 0, 1)
    return pixels, resize(resize(alpha, grid).clip(0, 1), (_SIDE // 2,) * 2), alpha


def _doubted(coarse: Plane, rng: np.random.Generator) -> Plane:
    """Blots on and beside the object where the mask says nothing, so that the photo must decide."""
    places = np.argwhere(coarse > 0.3)
    rows, columns = np.indices((len(coarse), coarse.shape[1]), np.float32, sparse=True)
    for _ in range(rng.choice([0, 0, 1, 2, 3]) * bool(len(places))):
        (y, x), (height, width) = rng.choice(places) + rng.normal(0, 3, 2), rng.uniform(4, 12, 2)
        blot = np.minimum(1.4 * np.exp(-np.square((rows - y) / height) - np.square((columns - x) / width)), 1)
        coarse = coarse + blot * (rng.uniform(0.25, 0.6) - coarse)
    return coarse.astype(np.float32)


def _crop(lesson: Lesson, masks: Float[np.ndarray, "3 h w"], rng: np.random.Generator) -> Sample:
    """On the outline, if a few tries find it. A mask is now and then untrimmed, as that of any other backbone is."""
    shape = tuple(round(length * rng.uniform(*_PATCH)) for length in lesson.vector.shape)
    # The CRF gives the mixed pixels of an edge to the object, so its labels are drawn in a little.
    thinned = np.clip(2.5 * cv2.GaussianBlur(lesson.alpha / np.float32(255), (0, 0), 1) - 1.15, 0, 1)
    planes = thinned, masks[rng.choice(3, p=[0.15, 0.425, 0.425])]
    pixels, alpha, coarse = (resize(x, shape) for x in (lesson.pixels, *planes))
    for _ in range(3):
        window = tuple(slice(start := rng.integers(length - _SIDE + 1), start + _SIDE) for length in shape)
        if 0.02 < alpha[window].mean() < 0.95:
            break
    mirror, turns = rng.choice([-1, 1]), int(rng.integers(4)) * (rng.random() < 0.25)
    pixels, alpha, coarse = (np.rot90(x[window][:, ::mirror], turns).copy() for x in (pixels, alpha, coarse))
    pixels = np.ascontiguousarray(pixels[..., rng.permutation(3)]) if rng.random() < 0.3 else pixels
    return photographed(pixels / np.float32(255), rng) if rng.random() < 0.4 else pixels, coarse, alpha.clip(0, 1)


def outline_loss(network: OutlineNetwork, batch: tuple[Array, ...], key: jax.Array) -> tuple[Array, Scalars]:
    images, rough, alpha = batch
    draft, final = network.logits(images, rough)
    loss = mask_loss(final, alpha)
    return loss + mask_loss(draft, jax.image.resize(alpha, draft.shape, "linear")) / 2, {"final": loss}


def mask_loss(logits: Float[Array, "n h w"], truth: Float[Array, "n h w"]) -> Float[Array, ""]:
    """Cross-entropy, and a soft IoU under which a small object counts as much as a large one."""
    mask = jax.nn.sigmoid(logits)
    wrong, either = (jnp.mean(x, (1, 2)) for x in (jnp.abs(mask - truth), jnp.maximum(mask, truth)))
    return 2 * optax.sigmoid_binary_cross_entropy(logits, truth).mean() + jnp.mean(wrong / (either + 0.01))
