"""Masks as polygons, in the form that all readers fill alike: closed rings, with holes joined to their outline."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Int

from cbnc_jax.imports import LATE_IMPORT
from cbnc_jax.io.masks import Labels
from cbnc_jax.io.pixels import Mask

# Of half pixels, as x and y. Through whole ones, a ring could not enclose a line that is one pixel wide.
Ring = Int[np.ndarray, "n 2"]

_TOLERANCE = 0.02  # Of area over perimeter, which moves under 1% of the area whatever the shape.


class Instance(NamedTuple):
    """`box` is left, top, right and bottom. There is a ring for each part, the largest first."""

    box: tuple[int, int, int, int]
    area: int
    rings: list[Ring]


def instances_of(labels: Labels) -> Iterator[Instance]:
    with LATE_IMPORT:
        from scipy import ndimage

    for number, window in enumerate(ndimage.find_objects(labels), 1):
        if window:
            (rows, columns), mask = window, labels[window] == number
            rings = [ring + 2 * np.array([[columns.start, rows.start]]) for ring in rings_of(mask)]
            yield Instance((columns.start, rows.start, columns.stop, rows.stop), int(mask.sum()), rings)


def rings_of(mask: Mask) -> list[Ring]:
    doubled = cv2.resize(mask.view(np.uint8), None, fx=2, fy=2, interpolation=cv2.INTER_NEAREST)
    contours, (tree,) = cv2.findContours(doubled, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    tolerance = _TOLERANCE * cv2.countNonZero(doubled) / sum(cv2.arcLength(contour, True) for contour in contours)
    parts: dict[int, list[Ring]] = {}
    for number, (contour, parent) in enumerate(zip(contours, tree[:, 3], strict=True)):  # Outlines precede their holes.
        simpler = cv2.approxPolyDP(contour, tolerance, True)
        parts.setdefault(number if parent < 0 else parent, []).append((simpler if len(simpler) > 2 else contour)[:, 0])
    return sorted(map(bridged, parts.values()), key=cv2.contourArea, reverse=True)


def bridged(rings: Sequence[Ring]) -> Ring:
    """One ring, which leaves the first for each of the others where they are nearest, and returns the same way."""
    first, *others = rings
    if not others:
        return first
    with LATE_IMPORT:
        from scipy.spatial import KDTree

    tree, detours = KDTree(first), [[point[None]] for point in first]
    for ring in others:
        distances, nearest = tree.query(ring)
        start = distances.argmin()
        detours[nearest[start]] += [ring[start:], ring[: start + 1], first[nearest[start]][None]]
    return np.concatenate([*itertools.chain(*detours)])


def coco_polygons(instance: Instance) -> list[list[float]]:
    """Exact for COCO's own fill and for readers that truncate. Those that round would need less than a half."""
    return [(ring // 2 + np.where(ring % 2, 0.5, 0.25)).ravel().tolist() for ring in instance.rings]


def yolo_line(label: int, instance: Instance, shape: tuple[int, ...]) -> str:
    """YOLO's readers fill the pixels that a polygon touches, and either truncate or round its points."""
    points = (bridged(instance.rings) // 2 + 0.25) / np.array([shape[::-1]])
    return " ".join([str(label), *(f"{value:.6f}" for value in points.ravel())]) + "\n"
