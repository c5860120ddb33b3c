"""Scenes with exact masks. A cut-out's own mask may be wrong, but where it is pasted its outline is the truth."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float, UInt8

from cbnc_jax.coseg.relevance import border
from cbnc_jax.io.pixels import Mask, Pixels, resize

Plane = Float[np.ndarray, "H W"]
Colours = Float[np.ndarray, "H W 3"]


class CutOut(NamedTuple):
    pixels: Pixels
    mask: Mask


class Scene(NamedTuple):
    """`alpha` is the share of each pixel that shows the object."""

    pixels: Pixels
    alpha: Plane


def cut_out_of(pixels: Pixels, alpha: UInt8[np.ndarray, "H W"]) -> CutOut | None:
    """If the mask is of one whole object of a fair size."""
    mask = alpha > 127
    if not 0.04 < mask.mean() < 0.7:
        return None
    _, parts, sizes, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    largest = parts == 1 + sizes[1:, cv2.CC_STAT_AREA].argmax()
    is_whole = largest.sum() > 0.9 * mask.sum() and largest[border(*mask.shape)].mean() < 0.15
    return CutOut(pixels, largest) if is_whole else None


def mosaic(
    tiles: Sequence[UInt8[np.ndarray, "H W 4"]], grounds: Sequence[Pixels], side: int, rng: np.random.Generator
) -> Scene:
    """Small objects in their own surroundings. Labelled at full size, they shrink, and so do the labels' errors."""
    count = rng.choice([2, 2, 2, 3, 4])
    shape = (math.ceil(side / count * rng.uniform(1, 1.25)),) * 2
    cells = [
        resize(_any(tiles, rng), shape)[:, :: rng.choice([-1, 1])]
        if not place or rng.random() < 0.55
        else np.pad(resize(_any(grounds, rng), shape), [(0, 0), (0, 0), (0, 1)])
        for place in rng.permutation(count**2)
    ]
    whole = np.vstack([np.hstack(cells[row * count :][:count]) for row in range(count)])
    top, left = rng.integers(len(whole) - side + 1, size=2)
    shown = whole[top : top + side, left : left + side]
    return Scene(shown[..., :3].copy(), shown[..., 3] / np.float32(255))


def compose(cut_outs: Sequence[CutOut], grounds: Sequence[Pixels], side: int, rng: np.random.Generator) -> Scene:
    """One to eight copies of a cut-out, among other things, on a crop of any photo."""
    own, other = cut_outs[index := int(rng.integers(len(cut_outs)))], _any(cut_outs, rng)
    # The next photo is of the same class, so its ground is one on which such an object is hard to see.
    ground = cut_outs[(index + 1) % len(cut_outs)].pixels if rng.random() < 0.15 else _any(grounds, rng)
    canvas, alpha = _crop(ground, side, rng), np.zeros((side, side), np.float32)
    if rng.random() < 0.12:  # A studio's wall, or the sky.
        canvas = resize(resize(canvas, (2, 2)), (side, side)) * 0.4 + np.float32(rng.uniform(0, 0.7))
    if rng.random() < 0.15:  # Made objects have straight edges and thin parts, which model-labelled masks lack.
        own = CutOut((255 * _crop(other.pixels, 256, rng)).astype(np.uint8), _drawn_shape(256, rng))
    size = rng.uniform(0.3, 1.15) if rng.random() < 0.75 else rng.uniform(0.1, 0.3)
    layers = [(own, size, 1)] * rng.integers(1, 1 + np.clip(int(0.9 / size**1.2), 1, 8))
    layers += [(other, rng.uniform(0.2, 0.8), 0)] * (rng.random() < 0.3)
    blend, shadow = rng.uniform(0, 0.7) * (rng.random() < 0.6), rng.uniform(0.2, 0.7) * (rng.random() < 0.35)
    for layer in rng.permutation(len(layers)):
        cut_out, size, label = layers[layer]
        colours, cover = _placed(cut_out, side, size * rng.uniform(0.8, 1.2), rng)
        if cover.sum() > 1:
            colours += blend * (canvas.mean((0, 1)) - np.average(colours.reshape(-1, 3), 0, cover.ravel()))
        if shadow:
            shift = np.array([[1, 0, rng.normal(0, 0.03 * side)], [0, 1, rng.uniform(0, 0.06 * side)]])
            cast = cv2.GaussianBlur(cv2.warpAffine(cover, shift, (side, side)), (0, 0), rng.uniform(0.7, 3))
            canvas *= 1 - np.float32(shadow) * cast[..., None]
        canvas += cover[..., None] * (colours - canvas)
        alpha += cover * (label - alpha)
    return Scene(photographed(canvas, rng), alpha)


def rough_mask(alpha: Plane, grid: tuple[int, int], rng: np.random.Generator) -> Float[np.ndarray, "h w"]:
    """The truth on a grid of patches, with a cut's errors: halos, blur and lost parts."""
    cover = resize(alpha, grid).clip(0, 1)

    def noise(cells: float) -> np.ndarray:
        return resize(rng.standard_normal([max(2, round(n / cells)) for n in grid], np.float32), grid)

    blurred, near = (cv2.GaussianBlur(cover, (0, 0), reach) for reach in (rng.uniform(0.35, 0.75), 1))
    halo = rng.uniform(2, 6) if rng.random() < 0.25 else rng.uniform(0.9, 2)
    errors = rng.uniform(0.05, 0.25) * (0.4 + 2.6 * near * (1 - near)) * (noise(1) / 2 + noise(2) + noise(4))
    return (1 + np.tanh(rng.uniform(1.5, 4) * (0.5 - (1 - blurred).clip(0) ** halo + errors))) / 2


def _any[Item](items: Sequence[Item], rng: np.random.Generator) -> Item:
    return items[int(rng.integers(len(items)))]


def _crop(pixels: Pixels, side: int, rng: np.random.Generator) -> Colours:
    length = round(min(pixels.shape[:2]) * rng.uniform(0.45, 1))
    top, left = (rng.integers(1 + extent - length) for extent in pixels.shape[:2])
    return resize(pixels[top : top + length, left : left + length], (side, side)) / np.float32(255)


def _placed(cut_out: CutOut, side: int, size: float, rng: np.random.Generator) -> tuple[Colours, Plane]:
    """Its longer side is `size` of the scene's. It may reach over the border."""
    left, top, width, height = cv2.boundingRect(cut_out.mask.view(np.uint8))
    scale, box = size * side / max(width, height), np.s_[top : top + height, left : left + width]
    shape = tuple(max(2, round(scale * length * rng.uniform(0.85, 1.15))) for length in (height, width))
    # Smoothed, or steps would give the outline away; and drawn in, past the rim of its old ground.
    cover = resize(cv2.GaussianBlur(cut_out.mask.astype(np.float32), (0, 0), 1.5)[box], shape)
    cover = np.clip(0.5 + (cover - 0.68) * max(1.25, 3.5 * scale), 0, 1)
    angle = rng.uniform(-180, 180) if rng.random() < 0.25 else rng.normal(0, 8)
    linear = cv2.getRotationMatrix2D((0, 0), angle, 1)[:, :2] * (rng.choice([-1, 1]), 1)
    matrix = np.column_stack([linear, side * rng.uniform(0.2, 0.8, 2) - linear @ shape[::-1] / 2])
    colours = resize(cut_out.pixels[box], shape)
    colours = cv2.warpAffine(colours, matrix, (side, side), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
    return colours / np.float32(255), cv2.warpAffine(cover, matrix, (side, side))


def _drawn_shape(side: int, rng: np.random.Generator) -> Mask:
    """A box or an ellipse, with a few bars."""
    shape, centre = np.zeros((side, side), np.uint8), (side / 2, side / 2)
    body = centre, tuple(side * rng.uniform(0.15, 0.7, 2)), rng.normal(0, 10)
    if rng.random() < 0.5:
        cv2.ellipse(shape, body, (1,), -1)
    else:
        cv2.fillPoly(shape, [np.int32(cv2.boxPoints(body) + rng.normal(0, 0.02 * side, (4, 2)))], (1,))
    for _ in range(rng.integers(5)):
        start, end = rng.normal(side / 2, 0.1 * side, 2), rng.uniform(0, side, 2)
        cv2.line(shape, start.astype(int).tolist(), end.astype(int).tolist(), (1,), int(rng.integers(3, 18)))
    return shape > 0


def photographed(canvas: Colours, rng: np.random.Generator) -> Pixels:
    """One lens, one light and one compression for all layers, which hides the seams."""
    canvas = cv2.GaussianBlur(canvas, (0, 0), rng.uniform(0.2, 0.7))
    grey = cv2.cvtColor(canvas, cv2.COLOR_RGB2GRAY)[..., None]
    canvas = grey + np.float32(rng.uniform(0.5, 1.2) * (rng.random() > 0.06)) * (canvas - grey)
    gains = np.float32(255 * rng.uniform(0.65, 1.15) * rng.uniform(0.93, 1.07, 3))
    pixels = np.clip(canvas * gains + rng.uniform(-10, 25), 0, 255).astype(np.uint8)
    if rng.random() < 0.5:
        return pixels
    return cv2.imdecode(cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(70, 98))])[1], 1)
