"""A copy of a copy is a copy. One that is too small or too altered to match the query may match another."""

import cv2
import numpy as np

from cbnc_jax.segswap.copies.alignment import Matrix, Region
from cbnc_jax.segswap.copies.finding import GRID, MUCH, Copy, copies_in, to_pixels
from cbnc_jax.segswap.copies.index import Index
from cbnc_jax.segswap.copies.texture import Texture

_FOLLOWED, _NEIGHBOURS, _TRIES = 5, 16, 8


def expanded(index: Index, found: dict[int, list[Copy]]) -> dict[int, list[Copy]]:
    """Adds what is found from the best few of those that repeat much of the query."""
    more, waiting = dict(found), sorted(found, key=lambda image: -found[image][0].evidence)
    for _ in range(_FOLLOWED):
        waiting = [image for image in waiting if more[image][0].regions[0].mean() > MUCH]
        if not waiting:
            break
        first = more[image := waiting.pop(0)][0]
        inside = _within(index.textures(image), first.regions[1])
        for other, (second, *_) in copies_in(index, inside, _NEIGHBOURS, _TRIES, but=image).items():
            both = first.regions[1] & second.regions[0]
            regions = np.stack([_moved(both, np.linalg.inv(first.matrix)), _moved(both, second.matrix)])
            if other not in more and regions[0].mean() > MUCH / 2 and regions[1].any():
                more[other] = [Copy(second.matrix @ first.matrix, regions, min(first.evidence, second.evidence))]
                waiting.append(other)
    return more


def _within(texture: Texture, region: Region) -> Texture:
    grey, places, axes, codes = texture
    grown = cv2.resize(cv2.dilate(region.view(np.uint8), np.ones((3, 3))), grey.shape[::-1])
    kept = grown[places.imag.astype(int), places.real.astype(int)] > 0
    return Texture(grey, places[kept], axes[kept], codes[kept])


def _moved(region: Region, matrix: Matrix) -> Region:
    grid = to_pixels((GRID, GRID))
    return cv2.warpPerspective(region * np.uint8(255), grid @ matrix @ np.linalg.inv(grid), (GRID, GRID)) > 127
