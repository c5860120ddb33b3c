"""A photo's own marks as arrays, and how they bias its cut."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cbnc_jax.coseg.relevance import pool
from cbnc_jax.features.extractor import Patches
from cbnc_jax.io.marks import Box, Marks, Point
from cbnc_jax.linalg import TINY, unit
from cbnc_jax.models import folding

SIDE = 192
_PROMPTS = 32
_ALIKE, _SOFTNESS = 0.5, 0.08  # A click takes with it the patches whose cosine with its own is above that.
_DISTANCE = 0.4  # What a photo's width takes off that cosine.

Plane = Float[Array | np.ndarray, "*n S S"]


class Hints(NamedTuple):
    """A pytree of fixed shapes. Places run from 0 to 1 over the photo.

    Attributes:
        kept: The share of each cell that is surely the object.
        dropped: The share that surely is not.
        prompts: The top, left, bottom and right of boxes round the object, and of clicks, which have no size.
        signs: Of each prompt: 1 to keep, -1 to drop, and 0 for none.
    """

    kept: Plane
    dropped: Plane
    prompts: Float[Array | np.ndarray, "*n k 4"]
    signs: Float[Array | np.ndarray, "*n k"]


def hints_of(marks: Marks | None) -> Hints:
    """On the host. Of very many clicks, the last ones spread."""
    prompts, signs = np.zeros((_PROMPTS, 4), np.float32), np.zeros(_PROMPTS, np.float32)
    if marks is None:
        return Hints(np.zeros((SIDE, SIDE), np.float32), np.zeros((SIDE, SIDE), np.float32), prompts, signs)
    chosen = [mark for mark in marks.marks if isinstance(mark, Point) or (isinstance(mark, Box) and mark.keep)]
    for n, mark in enumerate(chosen[-_PROMPTS:]):
        left, top, right, bottom = mark.box if isinstance(mark, Box) else mark.point * 2
        prompts[n], signs[n] = np.divide([top, left, bottom, right], marks.shape * 2), 1 if mark.keep else -1
    kept, dropped = (plane / np.float32(255) for plane in marks.known((SIDE, SIDE)))
    return Hints(kept, dropped, prompts, signs)


def obeyed(soft: Float[Array, "h w"], patches: Patches, hints: Hints) -> Float[Array, "h w"]:
    """Seeds or a coarse mask, from 0 to 1, changed where they disagree with the hints.

    Each box gets a peak. A click that is not met takes with it what is like it, unless another click is more so.
    """
    covers, is_click = prompt_covers(hints, patches)
    in_boxes = covers * soft[None] * (hints.signs * ~is_click)[:, None, None]
    soft = jnp.maximum(soft, jnp.max(in_boxes / (in_boxes.max((1, 2), keepdims=True) + 1e-3), 0))

    directions = unit(jnp.asarray(patches.features, jnp.float32))
    centred = unit(directions - directions.mean((0, 1), keepdims=True))
    cosines = jnp.einsum("kd,hwd->khw", unit(pool(centred, covers)), centred, precision="highest")
    places = jnp.stack(folding.places(patches.true_grid, soft.shape), -1) + 0.5
    offsets = (places / patches.true_grid[None, None])[None] - hints.prompts[:, None, None, :2]
    pulls = jnp.exp((cosines - _DISTANCE * jnp.linalg.norm(offsets, axis=-1) - _ALIKE) / _SOFTNESS)
    pulls *= (is_click & (hints.signs != 0))[:, None, None]
    wanted = (hints.signs > 0).astype(jnp.float32)
    is_unmet = jnp.abs(pool(soft[..., None], covers)[:, 0] - wanted) > 0.5
    soft += jnp.sum(pulls * is_unmet[:, None, None] * (wanted[:, None, None] - soft[None]), 0) / (1 + pulls.sum(0))
    return soft.clip(on_patches(hints.kept, patches), 1 - on_patches(hints.dropped, patches))


def prompt_covers(hints: Hints, patches: Patches) -> tuple[Float[Array, "k h w"], Array]:
    """How much of each patch a prompt covers, against the patch that it covers most; and which are clicks."""
    starts, stops = jnp.asarray(hints.prompts[:, :2]), jnp.asarray(hints.prompts[:, 2:])
    rows, columns = _overlaps(starts, jnp.maximum(stops, starts + 1e-4), patches)
    return rows * columns / ((rows * columns).max((1, 2), keepdims=True) + TINY), (starts == stops).all(1)


def on_patches(plane: Plane, patches: Patches) -> Float[Array, "h w"]:
    """The mean over each patch."""
    edges = jnp.linspace(jnp.zeros(2, jnp.float32), jnp.ones(2, jnp.float32), len(plane) + 1)
    rows, columns = _overlaps(edges[:-1], edges[1:], patches)
    return jnp.sum(rows * jnp.einsum("yx,xhw->yhw", plane, columns, precision="highest"), 0)


def _overlaps(starts: Float[Array, "k 2"], stops: Float[Array, "k 2"], patches: Patches) -> list[Float[Array, "k h w"]]:
    """Down and across: the share of each patch that lies between each start and its stop."""
    grid = patches.true_grid
    return [
        jnp.minimum(stops[:, axis, None, None] * grid[axis] - place[None], 1).clip(0)
        - jnp.minimum(starts[:, axis, None, None] * grid[axis] - place[None], 1).clip(0)
        for axis, place in enumerate(folding.places(grid, patches.features.shape[:2]))
    ]
