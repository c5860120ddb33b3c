"""Changes how an image looks, and not where anything in it is."""

from collections.abc import Callable
from pathlib import Path

import cv2
import jax
import jax.numpy as jnp
import numpy as np

from cbnc_jax.io.pixels import Pixels, resize
from cbnc_jax.models.adain import AdaIN, load_adain

Restyle = Callable[[Pixels, Pixels, np.random.Generator], Pixels]

_ADAIN_SIDE = 512


def repaint(content: Pixels, style: Pixels, rng: np.random.Generator) -> Pixels:
    """With no weights: part of the way to the style's colours, with its grain, and at times flattened or inked."""
    if rng.random() < 0.5:
        content = cv2.medianBlur(content, 2 * int(rng.integers(1, 3)) + 1)
    own, other = (
        cv2.cvtColor(x, cv2.COLOR_RGB2Lab).astype(np.float32) for x in (content, resize(style, content.shape[:2]))
    )
    (mean, spread), (new_mean, new_spread) = ([x.T[None] for x in cv2.meanStdDev(image)] for image in (own, other))
    painted = own + rng.random() * ((own - mean) / (spread + 1) * new_spread + new_mean - own)
    painted += rng.random() * (other - cv2.GaussianBlur(other, (0, 0), 1))
    if rng.random() < 0.3:
        painted[..., 0] += rng.uniform(1, 4) * np.minimum(own[..., 0] - cv2.GaussianBlur(own[..., 0], (0, 0), 2), 0)
    if rng.random() < 0.2:
        painted[..., 1:] = new_mean[..., 1:]
    painted[..., 0] = 255 * (painted[..., 0].clip(0, 255) / 255) ** np.exp(rng.uniform(-0.5, 0.7))
    return cv2.cvtColor(painted.clip(0, 255).astype(np.uint8), cv2.COLOR_Lab2RGB)


def adain_restyle(folder: Path) -> Restyle:
    """The paper's: AdaIN, at a random strength."""
    network, apply = load_adain(folder, jnp.bfloat16), jax.jit(AdaIN.__call__)

    def restyle(content: Pixels, style: Pixels, rng: np.random.Generator) -> Pixels:
        images = (resize(x, (_ADAIN_SIDE, _ADAIN_SIDE))[None] / np.float32(255) for x in (content, style))
        styled = np.asarray(apply(network, *images, np.float32(rng.random())))[0]
        return resize(cv2.convertScaleAbs(styled, alpha=255), content.shape[:2])

    return restyle
