"""Finds the rounded things in a bunch, such as fruit or balloons, whose common outline has no deep notches.

Basins of colour are joined across their faintest borders, which makes a tree. The tree is cut where its nodes are
nearest to ellipses.
"""

import heapq
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float, Int

from cbnc_jax.imports import LATE_IMPORT
from cbnc_jax.io.masks import Labels
from cbnc_jax.io.pixels import Mask, Pixels, resize

_SIDE = 128  # A larger mask is shrunk to the area of this square.
_LIGHTNESS = 0.15  # Its weight in a step of colour. Shading changes nothing else.
_NOISE = 2.0  # A step of colour, in Lab.
_SHAPELESS = 0.85  # The roundness at which a node is worth nothing.
_SPECK = 0.002  # So is this share of the mask, since a few pixels are always round.
_EXPONENT = 0.9  # Of a node's area. Below one, two round halves are worth more than a whole that is as round.


class Parts(NamedTuple):
    """By label. `roundness` is the area against that of the ellipse with the same moments: a rectangle has 0.955."""

    labels: Labels
    roundness: Float[np.ndarray, "n"]


def rounded_parts(mask: Mask, pixels: Pixels) -> Parts:
    """They cover the mask, but for threads."""
    with LATE_IMPORT:
        from skimage import segmentation

    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    window, scale = np.s_[top : top + height, left : left + width], min(1, _SIDE / np.sqrt(mask.sum()))
    shape = max(1, round(scale * height)), max(1, round(scale * width))
    inside = resize(mask[window] * np.uint8(255), shape) > 127
    lab = cv2.cvtColor(resize(pixels[window], shape) / np.float32(255), cv2.COLOR_RGB2Lab)
    steps = cv2.morphologyEx(cv2.GaussianBlur(lab, (0, 0), 0.7), cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    steps = np.log(_NOISE + np.sqrt(np.square(steps) @ [_LIGHTNESS, 1, 1]))
    basins = segmentation.watershed(np.where(inside, steps, steps.max() + 1), mask=inside)

    parents = _tree(basins, steps)
    areas, roundness = _shapes(basins, parents)
    quality = np.square(((roundness - _SHAPELESS) / (1 - _SHAPELESS)).clip(0.01, 1))
    nodes, numbers = np.unique(
        _cut(parents, quality * (areas - _SPECK * inside.sum()).clip(0) ** _EXPONENT), False, True
    )
    labels = np.zeros(mask.shape, np.int32)
    labels[window] = cv2.resize(
        numbers[basins].astype(np.int32), (width, height), interpolation=cv2.INTER_NEAREST_EXACT
    )
    return Parts(labels * mask, roundness[nodes])


def _tree(basins: Labels, steps: Float[np.ndarray, "h w"]) -> list[int]:
    """The parent of each node, which comes after it, or 0. The basins are the first nodes."""
    parents = [0] * (int(basins.max()) + 1)
    borders: list[dict[int, complex]] = [{} for _ in parents]  # The sum of the steps on each, and its length.
    for here, there in ((np.s_[1:], np.s_[:-1]), (np.s_[:, 1:], np.s_[:, :-1])):
        meet = (basins[here] != basins[there]) & (basins[here] > 0) & (basins[there] > 0)
        columns = basins[here], basins[there], np.maximum(steps[here], steps[there])
        for a, b, step in zip(*(column[meet].tolist() for column in columns), strict=True):
            borders[a][b] = borders[b][a] = borders[a].get(b, 0) + complex(step, 1)
    queue = [(sums.real / sums.imag, a, b) for a, own in enumerate(borders) for b, sums in own.items() if a < b]
    heapq.heapify(queue)
    while queue:
        _, a, b = heapq.heappop(queue)
        if not (parents[a] or parents[b]):
            new = parents[a] = parents[b] = len(parents)
            near = (borders[a].keys() | borders[b].keys()) - {a, b}
            parents.append(0)
            borders.append({n: borders[n].pop(a, 0) + borders[n].pop(b, 0) for n in near})
            for n, sums in borders[new].items():
                borders[n][new] = sums
                heapq.heappush(queue, (sums.real / sums.imag, n, new))
    return parents


def _shapes(basins: Labels, parents: list[int]) -> tuple[Float[np.ndarray, "n"], Float[np.ndarray, "n"]]:
    """The area and the roundness of each node."""
    y, x = np.nonzero(basins)
    moments = np.stack([np.bincount(basins[y, x], w, len(parents)) for w in (None, x, y, x * x, x * y, y * y)], 1)
    for node, parent in enumerate(parents):
        if parent:
            moments[parent] += moments[node]
    _, x, y, xx, xy, yy = (moments / moments[:, :1].clip(1)).T
    spread = (xx - x * x + 1 / 12) * (yy - y * y + 1 / 12) - (xy - x * y) ** 2  # A pixel is a square, not a point.
    return moments[:, 0], moments[:, 0] / (4 * np.pi * np.sqrt(spread))


def _cut(parents: list[int], worth: Float[np.ndarray, "n"]) -> Int[np.ndarray, "n"]:
    """For each node, the one above it among those that hold every basin once and are worth most together."""
    below, owners = np.zeros(len(parents)), np.zeros(len(parents), int)
    for node, parent in enumerate(parents):
        below[parent] += max(worth[node], below[node])
    for node in range(len(parents) - 1, 0, -1):
        owners[node] = owners[parents[node]] or node * (worth[node] >= below[node])
    return owners
