"""Folders of photos and sketches, few and many, tiny and huge, from a set with photo/<class>/ and sketch/<class>/."""

from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np

from benchmarks.processes import link_all
from cbnc_jax.io.collection import list_images
from cbnc_jax.io.images import read_photo
from cbnc_jax.io.pixels import encode, fit_inside, resize
from cbnc_jax.store.files import json_lines, write_atomically

_CAMERA = (4000, 6000)


def _from_a_camera(pixels: np.ndarray) -> np.ndarray:
    """Enlarged, with a sensor's noise, which is what makes a JPEG large and slow to decode."""
    noise = np.random.default_rng(0).integers(12, size=(*_CAMERA, 3), dtype=np.uint8)
    return cv2.subtract(resize(pixels, _CAMERA), noise)


WORKLOADS: dict[str, tuple[int, Callable[[np.ndarray], np.ndarray] | None]] = {
    "3": (3, None),
    "thumbnails": (20, lambda pixels: fit_inside(pixels, 64)),
    "24MP": (20, _from_a_camera),
    "200": (200, None),
    "2000": (2000, None),
}


def make_workload(dataset: Path, name: str, folder: Path) -> None:
    """Writes photo/ and sketch/ from the set's last classes, and masks/ to score: the brighter part of each photo.

    examples.jsonl has a box on one photo of each class.
    """
    count, change = WORKLOADS[name]
    for kind in ("photo", "sketch"):
        files = [(path, dataset / kind / path) for path in list_images(dataset / kind)[-count:]]
        if change is None:
            link_all(folder / kind, files)
            continue
        for path, file in files:
            changed = change(read_photo(file).pixels)
            write_atomically((folder / kind / path).with_suffix(".jpg"), encode(changed, ".jpg"))
    for path in list_images(folder / "photo"):
        photo = read_photo(folder / "photo" / path, 64 * 64)
        grey = resize(cv2.cvtColor(photo.pixels, cv2.COLOR_RGB2GRAY), photo.shape)
        write_atomically((folder / "masks" / path).with_suffix(".png"), encode((grey > grey.mean()) * np.uint8(255)))
    firsts = {path.partition("/")[0]: path for path in reversed(list_images(folder / "photo"))}
    shapes = {path: read_photo(folder / "photo" / path, 1).shape for path in firsts.values()}
    boxes = ({"path": path, "box": [w // 5, h // 5, 4 * w // 5, 4 * h // 5]} for path, (h, w) in shapes.items())
    write_atomically(folder / "examples.jsonl", json_lines(boxes))
