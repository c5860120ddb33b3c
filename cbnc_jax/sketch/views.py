"""What the network is shown: of a sketch, its strokes at one scale or three; of a photo, a random sample."""

from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Shaped, UInt8

from cbnc_jax.imports import LATE_IMPORT
from cbnc_jax.io.images import read_small
from cbnc_jax.io.masks import read_small_mask
from cbnc_jax.io.pixels import fit_inside, resize
from cbnc_jax.sketch.geometry import bounding_box, centred, on_canvas, random_view
from cbnc_jax.sketch.ink import FRAME, Ink
from cbnc_jax.sketch.rbte import Strokes, hysteresis, random_rbte, remove_specks, threshold
from cbnc_jax.sketch.settings import ClassifierConfig, Input, SampleConfig

SCALES, _PEN_SCALE = (0.9, 0.65, 0.45), 0.85

_OBJECT_SHARES = (0.6, 0.9)  # Of the side, for an object cropped as a sketch is.


def sketch_views(ink: Ink, config: ClassifierConfig, multi_scale: bool) -> list[UInt8[np.ndarray, "size size 3"]]:
    """The network's inputs. With `pen` there is only one."""
    if config.style != "pen":
        views = scaled_views(ink, config.size) if multi_scale else [single_view(ink, config.size)]
        return [render(strokes, config) for strokes in views]
    drawing = fit_inside(ink[bounding_box(ink > ink.max() // 10)], int(_PEN_SCALE * config.size))
    drawing = cv2.convertScaleAbs(drawing, alpha=255 / max(1, drawing.max()))  # Shrinking fades a fine line.
    return [cv2.cvtColor(~on_canvas(drawing, config.size), cv2.COLOR_GRAY2RGB)]


def single_view(ink: Ink, size: int) -> Strokes:
    """The whole page."""
    return _thinned(centred(ink, size))


def scaled_views(ink: Ink, size: int) -> list[Strokes]:
    """The drawing alone, at each of `SCALES`. Unlike the authors' code, the crop keeps its last row and column."""
    ink = ink * (ink >= ink.max() / 10)
    inner = ink[FRAME:-FRAME, FRAME:-FRAME]
    drawing = inner[bounding_box(inner)] if inner.any() else ink
    return [_thinned(on_canvas(fit_inside(drawing, int(scale * size)), size)) for scale in SCALES]


def render(strokes: Shaped[np.ndarray, "H W"], config: ClassifierConfig) -> UInt8[np.ndarray, "size size 3"]:
    """Strokes from 0 to 1, of a sketch or of an rBTE, as the network's input."""
    grey = cv2.convertScaleAbs(strokes.astype(np.float32), alpha=255)
    if config.style != "thin":
        grey = ~cv2.convertScaleAbs(cv2.GaussianBlur(grey, (0, 0), 0.7), alpha=1.8)
    return cv2.cvtColor(resize(grey, (config.size, config.size)), cv2.COLOR_GRAY2RGB)


def _thinned(ink: Ink) -> Strokes:
    with LATE_IMPORT:
        from skimage.morphology import skeletonize

    values = ink.astype(np.float32)
    # Capped, or strokes of nearly one tone could all lie below the high threshold, and vanish.
    level = min(threshold(values, "otsu"), float(values.max()) / 2)
    return remove_specks(skeletonize(hysteresis(values, level)))


class Example(NamedTuple):
    """The files of one photo. The edge map is masked already."""

    photo: Path
    mask: Path | None
    edges: Path
    label: int


def draw_sample(
    example: Example, kind: Input, config: SampleConfig, network: ClassifierConfig, rng: np.random.Generator
) -> UInt8[np.ndarray, "size size 3"]:
    if kind == "rbte":
        edges = read_small(example.edges, 2048)
        if example.mask and config.crop_to_object:
            edges = _framed(edges, rng)
        return render(random_rbte(edges, network.size, config.rbte, rng), network)
    pixels = read_small(example.photo, 2 * network.size)
    if kind == "photo":
        return random_view(pixels, network.size, config.rbte.geometry, rng)
    # As its negative, since views are padded with black and a sketch's page is white.
    negative = ~cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    if example.mask:
        negative = _framed(negative * read_small_mask(example.mask, negative.shape), rng)
    return cv2.cvtColor(~random_view(negative, network.size, config.rbte.geometry, rng), cv2.COLOR_GRAY2RGB)


def _framed(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    content = pixels[bounding_box(pixels)]
    return on_canvas(content, round(max(content.shape[:2]) / rng.uniform(*_OBJECT_SHARES)))
