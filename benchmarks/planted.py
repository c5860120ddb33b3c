"""A collection of photos in which a few objects are planted several times each, with the truth kept apart."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from scipy import ndimage

from benchmarks.cached import Labelled, read_dataset
from cbnc_jax.io.images import read_photo
from cbnc_jax.io.masks import read_binary_mask
from cbnc_jax.io.pixels import Mask, Pixels, encode, resize
from cbnc_jax.segswap.synthesis.restyle import repaint
from cbnc_jax.store.files import file_digest, write_atomically

PHOTOS, OBJECTS = 300, 20
_AREAS, _COPIES = (0.01, 0.15), (2, 6)
_MIRRORED, _RESTYLED, _QUALITIES = 0.3, 0.4, (50, 95)


class Planted(NamedTuple):
    """The file of the object as it was cropped from its own photo, and its mask in each photo that it was put in."""

    crop: str
    masks: dict[str, Mask]


def plant(dataset: Path, classes: slice, seed: int, folder: Path) -> list[Planted]:
    """Writes photos/ and crops/. The objects are of those classes, and their own photos are not in the collection."""
    rng, groups = np.random.default_rng(seed), [*read_dataset(dataset).values()]
    candidates = [photo for group in groups[classes] for photo in group]
    sources = (source for n in rng.permutation(len(candidates)) if (source := _cropped(candidates[n])))
    objects = dict(next(sources) for _ in range(OBJECTS))
    others = {file_digest(photo.image): photo.image for group in groups for photo in group}
    files = [file for digest, file in others.items() if digest not in objects]
    photos = [read_photo(files[n]).pixels for n in rng.permutation(len(files))[:PHOTOS]]
    hosts: Iterator[int] = iter(rng.permutation(PHOTOS).tolist())
    planted = []
    for number, (pixels, mask) in enumerate(objects.values()):
        write_atomically(folder / f"crops/{number}.png", encode(pixels))
        planted.append(Planted(f"{number}.png", {}))
        for _ in range(rng.integers(*_COPIES, endpoint=True)):
            styled = repaint(pixels, photos[rng.integers(PHOTOS)], rng) if rng.random() < _RESTYLED else pixels
            host = next(hosts)
            photos[host], planted[-1].masks[f"{host}.jpg"] = _pasted(styled, mask, photos[host], rng)
    for number, pixels in enumerate(photos):
        jpeg = cv2.imencode(".jpg", pixels[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(*_QUALITIES))])[1]
        write_atomically(folder / f"photos/{number}.jpg", jpeg.tobytes())
    return planted


def _cropped(photo: Labelled) -> tuple[str | None, tuple[Pixels, Mask]] | None:
    """The largest part of the true mask, unless it is so small that every copy would be an enlargement."""
    parts = ndimage.label(read_binary_mask(photo.truth))[0]
    mask = parts == 1 + np.bincount(parts.ravel(), minlength=2)[1:].argmax()
    if mask.mean() < 0.04:
        return None
    (box,) = ndimage.find_objects(mask.view(np.uint8))
    return file_digest(photo.image), (read_photo(photo.image).pixels[box], mask[box])


def _pasted(pixels: Pixels, mask: Mask, host: Pixels, rng: np.random.Generator) -> tuple[Pixels, Mask]:
    """At any angle, and a share of the area that is even on a log scale."""
    scale = (np.exp(rng.uniform(*np.log(_AREAS))) * host[..., 0].size / mask.sum()) ** 0.5
    shape = tuple(max(1, round(scale * side)) for side in mask.shape)
    layer = resize(np.dstack([pixels, mask * np.uint8(255)]), shape)[:, :: -1 if rng.random() < _MIRRORED else 1]
    centre, sides = np.array(shape[::-1]) / 2, np.array(host.shape[1::-1])
    matrix = cv2.getRotationMatrix2D(centre, rng.uniform(0, 360), 1)
    reach = np.minimum(np.abs(matrix[:, :2]) @ centre, sides / 2)
    matrix[:, 2] += rng.uniform(reach, sides - reach) - centre
    layer = cv2.warpAffine(np.ascontiguousarray(layer), matrix, sides.tolist())
    alpha = layer[..., 3:] / 255
    return np.rint(alpha * layer[..., :3] + (1 - alpha) * host).astype(np.uint8), alpha[..., 0] > 0.5
