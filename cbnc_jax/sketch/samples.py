"""What the network is shown of a photo in training."""

from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import UInt8

from cbnc_jax.io.images import read_small
from cbnc_jax.io.masks import read_small_mask
from cbnc_jax.sketch.geometry import bounding_box, on_canvas, random_view
from cbnc_jax.sketch.rbte import random_rbte
from cbnc_jax.sketch.settings import Input, NetworkConfig, SampleConfig
from cbnc_jax.sketch.views import render

_OBJECT_SHARES = (0.6, 0.9)  # Of the side, for an object cropped as a sketch is.


class Example(NamedTuple):
    """The files of one photo. The edge map is masked already."""

    photo: Path
    mask: Path | None
    edges: Path
    label: int


def draw_sample(
    example: Example, kind: Input, config: SampleConfig, network: NetworkConfig, rng: np.random.Generator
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
