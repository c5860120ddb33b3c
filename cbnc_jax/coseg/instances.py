"""Tells the objects of one mask apart.

The mask is first cut wherever it narrows, and neighbours are then joined unless there are signs that they are two.
Objects of one kind repeat each other's features, and the parts of one object do not. And where two objects meet,
their outline has notches, which a stripe or something in front does not make. Last, an object that is a bunch of
rounded things is cut into those.
"""

import heapq
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float, UInt8
from scipy import ndimage

from cbnc_jax.coseg.rounded import rounded_parts
from cbnc_jax.imports import LATE_IMPORT
from cbnc_jax.io.masks import Labels
from cbnc_jax.io.pixels import Mask, Pixels, at_most, resize

Looks = Float[np.ndarray, "h w c"]

SIDE = 512
_NECK = 0.8  # A piece ends where the mask narrows to this share of its thickness.
_EDGE = 5.0  # A step of colour, in Lab, that parts two objects.
_NOTCH = 0.08  # The least area of the notches between two objects, as a share of the smaller one.
_ALIKE, _TWINS = 0.8, 0.96  # The least cosine between two objects; and between two that a gap parts with no notch.
_LOOSE, _JOINT = 0.5, 0.5  # Less will do as their border shrinks from this share of the smaller one's width to none.
_SMALLER = 0.1  # The least area of an object, against its neighbour's.
_OPEN = 0.75  # The longest border with no edge on it that two objects can have, against the smaller one's width.
# A bunch has things that are this round and this like another, and such things are this share of it.
_ROUND, _OF_A_KIND, _BUNCH = 0.97, 0.6, 0.2
_TINY, _HIDDEN = 100, 0.15  # The least area of such a thing, in pixels; and of one behind them, against theirs.


class _Piece(NamedTuple):
    """`borders` holds, for each neighbour, how long they touch and how much of that has no edge."""

    area: float
    look: np.ndarray
    hull: np.ndarray
    borders: dict[int, np.ndarray]


def split_instances(mask: Mask, pixels: Pixels | None, looks: Looks | None) -> Labels:
    """At no more than `SIDE`. `pixels` and `looks` cover the photo, at any size. Without them, each part is one."""
    small = at_most(mask * np.uint8(255), SIDE) > 127
    if pixels is None or looks is None:
        return ndimage.label(small, np.ones((3, 3)))[0]
    edges = edges_of(pixels := resize(pixels, small.shape))
    return unbunched(joined(pieces_of(small), edges, looks), pixels, looks)


def unbunched(objects: Labels, pixels: Pixels, looks: Looks) -> Labels:
    labels = objects.astype(np.int32)
    for number in np.flatnonzero(np.bincount(objects.ravel())[1:] > 6 * _TINY) + 1:
        parts, roundness = rounded_parts(mask := objects == number, pixels)
        areas = np.bincount(parts[mask], minlength=len(roundness))
        rounded = np.flatnonzero((roundness > _ROUND) & (areas > max(_TINY, 0.01 * areas.sum())))
        each = np.reshape([mean_look(parts == part, looks) for part in rounded], (-1, looks.shape[-1]))
        things = areas[rounded[(each @ each.T > _OF_A_KIND).sum(1) > 1]]
        if things.sum() > _BUNCH * areas.sum() and areas.max() < 0.85 * areas.sum():
            is_large = areas > _HIDDEN * np.average(things, weights=things)
            labels[mask] = labels.max() + spread(parts * is_large[parts], mask)[mask]
    return by_size(labels)


def edges_of(pixels: Pixels) -> Mask:
    lab = cv2.cvtColor(cv2.GaussianBlur(pixels, (0, 0), 1) / np.float32(255), cv2.COLOR_RGB2Lab)
    steps = cv2.morphologyEx(lab, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    return cv2.transform(steps * steps, np.array([[0.25, 1, 1]])) > _EDGE**2  # Shading changes only the lightness.


def pieces_of(mask: Mask) -> Labels:
    """Cut where the mask narrows."""
    with LATE_IMPORT:
        from skimage import morphology, segmentation

    if not mask.any():
        return mask.astype(np.int32)
    height = np.log1p(_depth(mask))
    rise = -np.log(_NECK)
    floor = morphology.reconstruction(height - rise, height)
    cores = ndimage.label(morphology.local_maxima(floor) & mask, np.ones((3, 3)))[0]
    return segmentation.watershed(-height, cores, connectivity=2, mask=mask)


def joined(labels: Labels, edges: Mask, looks: Looks) -> Labels:
    """The pairs that are most surely one are joined first."""
    if labels.max() < 2:
        return labels
    pieces, owners = _pieces(labels.astype(np.int64), edges, looks), np.arange(labels.max() + 1)
    queue = [(_apartness(pieces[a], pieces[b], b), a, b) for a in pieces for b in pieces[a].borders if a < b]
    heapq.heapify(queue)
    while queue and queue[0][0] < 0:
        _, a, b = heapq.heappop(queue)
        if a in pieces and b in pieces:
            one, other, new = pieces.pop(a), pieces.pop(b), len(owners)
            owners = np.append(np.where((owners == a) | (owners == b), new, owners), new)
            near = sorted((one.borders.keys() | other.borders.keys()) - {a, b})
            borders = {n: pieces[n].borders.pop(a, np.zeros(2)) + pieces[n].borders.pop(b, np.zeros(2)) for n in near}
            hull = cv2.convexHull(np.vstack([one.hull, other.hull]))[:, 0]
            pieces[new] = _Piece(one.area + other.area, one.look + other.look, hull, borders)
            for n in near:
                pieces[n].borders[new] = borders[n]
                heapq.heappush(queue, (_apartness(pieces[n], pieces[new], new), n, new))
    return by_size(owners.take(labels))


def _pieces(labels: Labels, edges: Mask, looks: Looks) -> dict[int, _Piece]:
    """Neighbours are those with no other piece between them."""
    rows, columns = (np.arange(length) * n // length for length, n in zip(labels.shape, looks.shape, strict=False))
    cells, flat = rows[:, None] * looks.shape[1] + columns, looks.reshape(-1, looks.shape[-1]).astype(np.float32)
    pieces = {}
    for number, window in enumerate(ndimage.find_objects(labels), 1):
        if window:
            inside = labels[window] == number
            origins = np.array([[[window[1].start + x, window[0].start + y] for x in (0, 1) for y in (0, 1)]])
            corners = cv2.convexHull(cv2.findNonZero(inside.view(np.uint8))).reshape(-1, 1, 2) + origins
            hull = cv2.convexHull(corners.reshape(-1, 2).astype(np.float32))[:, 0]
            pieces[number] = _Piece(
                inside.sum(), np.bincount(cells[window][inside], minlength=len(flat)) @ flat, hull, {}
            )
    nearest = spread(labels, np.ones(labels.shape, bool)).astype(np.int64)
    for here, there in ((np.s_[1:], np.s_[:-1]), (np.s_[:, 1:], np.s_[:, :-1])):
        meet = nearest[here] != nearest[there]
        touch = (labels[here][meet] > 0) & (labels[there][meet] > 0)
        pairs, which = np.unique(nearest[here][meet] << 32 | nearest[there][meet], return_inverse=True)
        lengths = np.stack(
            [np.bincount(which, counted, len(pairs)) for counted in (touch, touch & ~edges[here][meet])], 1
        )
        for pair, length in zip(pairs.tolist(), lengths, strict=True):
            a, b = divmod(pair, 1 << 32)
            pieces[a].borders[b] = pieces[b].borders[a] = pieces[a].borders.get(b, 0) + length
    return pieces


def _apartness(one: _Piece, other: _Piece, number: int) -> float:
    """Below zero if they are one object. `number` is that of the `other`."""
    (touching, edgeless), smaller = one.borders[number], min(one.area, other.area)
    along = _unit(other.hull.mean(0) - one.hull.mean(0))
    gap = 0 if touching else max(0, (other.hull @ along).min() - (one.hull @ along).max())
    widths = [np.ptp(piece.hull @ [-along[1], along[0]]) for piece in (one, other)]
    if gap > max(widths) / 2:
        return 1
    hulls = [
        cv2.contourArea(hull) for hull in (cv2.convexHull(np.vstack([one.hull, other.hull])), one.hull, other.hull)
    ]
    notch = (hulls[0] - hulls[1] - hulls[2] - gap * np.mean(widths)) / smaller - _NOTCH
    cosine = _unit(one.look) @ _unit(other.look)
    signs = [
        notch if touching else max(notch, cosine - _TWINS),
        cosine - np.interp(touching / np.sqrt(smaller), [0, _JOINT], [_LOOSE, _ALIKE]),
        smaller / max(one.area, other.area) - _SMALLER,
        _OPEN - edgeless / np.sqrt(smaller),
    ]
    return float(min(signs))


def spread(labels: Labels, mask: Mask) -> Labels:
    """Gives each pixel of the mask, which may be larger, the nearest label. With none, the mask is one object."""
    if labels.max() < 2:
        return mask.astype(np.uint8)
    nearest = labels[tuple(ndimage.distance_transform_edt(labels == 0, return_distances=False, return_indices=True))]
    nearest = nearest.astype(np.uint8 if labels.max() < 256 else np.uint16)
    return cv2.resize(nearest, mask.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT) * mask


def by_size(labels: Labels) -> Labels:
    """Numbered from 1, the largest first."""
    if labels.max() < 2:
        return labels.astype(np.uint8)
    areas = np.bincount(labels.ravel())[1:]
    numbers = np.r_[0, 1 + np.argsort(np.argsort(-areas, kind="stable"))]
    return numbers.astype(np.uint8 if np.count_nonzero(areas) < 256 else np.uint16).take(labels)


def innermost(mask: Mask) -> tuple[tuple[int, int], float]:
    """Its x and y, and its distance from the outline."""
    _, depth, _, point = cv2.minMaxLoc(_depth(mask))
    return point, depth


def mean_look(mask: Mask, looks: Looks) -> Float[np.ndarray, "c"]:
    """Of length one."""
    shares = cv2.resize(mask.astype(np.float32), looks.shape[1::-1], interpolation=cv2.INTER_AREA)
    return _unit(np.tensordot(shares, looks, 2))


def _depth(mask: Mask) -> Float[np.ndarray, "H W"]:
    framed: UInt8[np.ndarray, "h w"] = np.pad(mask.view(np.uint8), 1)
    return cv2.distanceTransform(framed, cv2.DIST_L2, cv2.DIST_MASK_PRECISE)[1:-1, 1:-1]


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-9)
