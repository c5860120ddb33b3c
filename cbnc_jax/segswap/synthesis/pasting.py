"""A training pair: segments of one image warped into another, with the exact masks and correspondences."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float
from scipy.interpolate import RBFInterpolator

from cbnc_jax.io.pixels import Mask, Pixels, resize
from cbnc_jax.segswap.fields import Flow, patch_centres, read_at

Points = Float[np.ndarray, "h w 2"]

_TABLE = 48  # A spline is evaluated on a grid this fine, and read bilinearly from there.

Region = tuple[float, float, float, float]  # Left, top, right and bottom, from 0 to 1.

_GROWTH = 20 / 640  # Of the longer side. Blending needs some of the object's surroundings.
_GAP = 16 / 480
_LEAST_AREA = 9 / 900
_SHARES = np.linspace(0.2, 1, 10)
_CHANCES = np.exp(-np.arange(10) / 10) / np.exp(-np.arange(10) / 10).sum()


class Warp(NamedTuple):
    forth: Callable[[Points], Points]
    back: Callable[[Points], Points]

    def then(self, other: "Warp") -> "Warp":
        return Warp(lambda points: other.forth(self.forth(points)), lambda points: self.back(other.back(points)))

    def move(self, image: np.ndarray, border: int = cv2.BORDER_CONSTANT) -> np.ndarray:
        """What was at p is then at forth(p)."""
        return read_at(image, self.back(patch_centres(*image.shape[:2])), border)


def affine(matrix: Float[np.ndarray, "2 3"]) -> Warp:
    inverse = cv2.invertAffineTransform(matrix)
    return Warp(lambda points: cv2.transform(points, matrix), lambda points: cv2.transform(points, inverse))


def random_thin_plate(rng: np.random.Generator) -> Warp:
    """A grid of 4 x 4 or 6 x 6 controls, each moved by up to a quarter of the image over the grid's side."""
    side = rng.choice([4, 6])
    controls = np.stack(np.meshgrid(*[np.linspace(0, 1, side)] * 2), -1).reshape(-1, 2)
    moved = np.clip(controls + rng.uniform(-0.25, 0.25, controls.shape) / side, 0, 1)
    spline = RBFInterpolator(controls, moved - controls, kernel="thin_plate_spline")
    table = spline(patch_centres(_TABLE, _TABLE).reshape(-1, 2)).reshape(_TABLE, _TABLE, 2).astype(np.float32)

    def forth(points: Points) -> Points:
        # The shifts are gentle, so this fixed point is the inverse.
        guess = points
        for _ in range(16):
            guess = points - read_at(table, guess, cv2.BORDER_REPLICATE)
        return guess

    return Warp(forth, lambda points: points + read_at(table, points, cv2.BORDER_REPLICATE))


@dataclasses.dataclass(frozen=True)
class Source:
    """A square image, and one or two disjoint segments of it."""

    pixels: Pixels
    segments: Sequence[Mask]


class Pasted(NamedTuple):
    """The image that received the segments, and the truth for the source's patches and for its own."""

    pixels: Pixels
    source: Flow
    target: Flow


def prepare_source(pixels: Pixels, segments: Sequence[Mask], size: int, rng: np.random.Generator) -> Source:
    """Grows the segments, drops one that then overlaps the first, and now and then crops up to the object."""
    reach = _GROWTH * max(pixels.shape[:2])
    grown = [cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L1, 3) <= reach for mask in segments]
    grown = [grown[0], *(mask for mask in grown[1:] if not (mask & grown[0]).any())]
    crop = [slice(None), slice(None)]
    if rng.random() < 0.2:
        left, top, width, height = cv2.boundingRect(np.any(grown, 0).view(np.uint8))
        cuts = [
            (top, 0, slice(top, None)),
            (len(pixels) - top - height, 0, slice(top + height)),
            (left, 1, slice(left, None)),
            (pixels.shape[1] - left - width, 1, slice(left + width)),
        ]
        _, axis, kept = min(cuts, key=lambda cut: cut[0])
        crop[axis] = kept
    window = tuple(crop)
    masks = [resize(mask[window].astype(np.float32), (size, size)) > 0.5 for mask in grown]
    return Source(resize(pixels[window], (size, size)), [mask for mask in masks if mask.any()])


def paste(
    source: Source, background: Pixels, patches: int, rng: np.random.Generator, poisson: bool = True, bend: bool = False
) -> Pasted | None:
    """`None` if too little of the segments would show. `bend` warps the result by a thin-plate spline."""
    if not source.segments:
        return None
    pixels = resize(background, source.pixels.shape[:2])
    boxes = [(0.0, 0.0, 1.0, 1.0)] if len(source.segments) == 1 else _two_boxes(rng)
    warps = []
    for segment, box in zip(source.segments, boxes, strict=True):
        share = rng.choice(_SHARES, p=_CHANCES) if len(boxes) == 1 else rng.uniform(0.5, 1)
        warps.append(warp := _placement(segment, box, share, rng))
        moved = warp.move(segment.astype(np.float32)) > 0.5
        pixels = _blend(warp.move(source.pixels, cv2.BORDER_REFLECT), moved, pixels, poisson)
    if bend:
        spline = random_thin_plate(rng)
        pixels, warps = spline.move(pixels, cv2.BORDER_REFLECT), [warp.then(spline) for warp in warps]
    truths = [_truth(segment, warp, patches) for segment, warp in zip(source.segments, warps, strict=True)]
    here, there = (_joined(flows) for flows in zip(*truths, strict=True))
    return Pasted(pixels, here, there) if min(here.mask.mean(), there.mask.mean()) >= _LEAST_AREA else None


def _two_boxes(rng: np.random.Generator) -> list[Region]:
    """Two halves or two quarters, in either order: 16 layouts."""
    first, second, whole = (0.0, 0.5 - _GAP), (0.5 + _GAP, 1.0), (0.0, 1.0)
    quarters = itertools.product((first, second), repeat=2)
    halves = [((first, whole), (second, whole)), ((whole, first), (whole, second))]
    layouts = [*halves, *itertools.combinations(quarters, 2)]
    boxes = [(x[0], y[0], x[1], y[1]) for x, y in layouts[rng.integers(len(layouts))]]
    return boxes[:: rng.choice([-1, 1])]


def _placement(segment: Mask, box: Region, share: float, rng: np.random.Generator) -> Warp:
    """Stretched, rotated either way, and scaled to `share` of the most that fits in `box`, anywhere in it."""
    linear = cv2.getRotationMatrix2D((0, 0), rng.uniform(-15, 15), 1)[:, :2] * rng.uniform(0.7, 1, 2)
    corners = (cv2.convexHull(cv2.findNonZero(segment.view(np.uint8))).reshape(-1, 2) + 0.5) / len(segment) @ linear.T
    extent, room = np.ptp(corners, axis=0) + 2 / len(segment), np.subtract(box[2:], box[:2])
    scale = share * (room / extent).min()
    start = box[:2] + rng.random(2) * (room - scale * extent)
    return affine(np.column_stack([scale * linear, start - scale * (corners.min(0) - 1 / len(segment))]))


def _blend(patch: Pixels, mask: Mask, background: Pixels, poisson: bool) -> Pixels:
    # OpenCV clears the mask's outermost pixels and centres what is left, so a margin keeps both in place.
    padded = cv2.copyMakeBorder(mask.view(np.uint8) * np.uint8(255), 2, 2, 2, 2, cv2.BORDER_CONSTANT)
    left, top, width, height = cv2.boundingRect(padded)
    if not poisson or min(width, height) < 8:
        return np.where(mask[..., None], patch, background)
    patch, background = (cv2.copyMakeBorder(x, 2, 2, 2, 2, cv2.BORDER_REPLICATE) for x in (patch, background))
    centre = (left + width // 2, top + height // 2)
    return np.ascontiguousarray(cv2.seamlessClone(patch, background, padded, centre, cv2.NORMAL_CLONE)[2:-2, 2:-2])


def _truth(segment: Mask, warp: Warp, patches: int) -> tuple[Flow, Flow]:
    """A patch's mask is the share of it that the other image shows, from 4 x 4 points."""
    fine, centres = patch_centres(4 * patches, 4 * patches), patch_centres(patches, patches)
    inside = segment.astype(np.float32)
    shown = read_at(inside, fine) * read_at(np.ones_like(inside), warp.forth(fine))

    def flow(mask: Float[np.ndarray, "H W"], field: Float[np.ndarray, "h w 2"]) -> Flow:
        return Flow(resize(mask, (patches, patches)).clip(0, 1) * np.all((field >= 0) & (field <= 1), -1), field)

    return flow(shown, warp.forth(centres)), flow(read_at(inside, warp.back(fine)), warp.back(centres))


def _joined(flows: Sequence[Flow]) -> Flow:
    masks, fields = np.array([flow.mask for flow in flows]), np.array([flow.field for flow in flows])
    return Flow(masks.sum(0).clip(0, 1), np.take_along_axis(fields, masks.argmax(0)[None, ..., None], 0)[0])
