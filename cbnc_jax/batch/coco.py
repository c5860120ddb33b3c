"""Masks in COCO's JSON."""

import json
from collections.abc import Iterable, Iterator, Mapping

import cv2
import numpy as np
from jaxtyping import Bool

from cbnc_jax.batch.results import Row
from cbnc_jax.features.streams import parallel_map, usable_cores
from cbnc_jax.store.folder import OutputFolder


def coco_json(
    folder: OutputFolder, images: Iterable[Row], objects: Iterable[Row], categories: list[Row], ids: Mapping[str, int]
) -> Iterator[bytes]:
    """In pieces. `images` and `objects` are two passes over the same rows."""

    def image(number: int, row: Row) -> Row:
        return {"id": number, "file_name": row["path"], "width": row["width"], "height": row["height"]}

    def annotation(numbered: tuple[int, Row]) -> Row:
        number, row = numbered
        left, top, right, bottom = row["box"]
        mask = cv2.imdecode(np.fromfile(folder.root / row["mask"], np.uint8), cv2.IMREAD_GRAYSCALE)
        return {
            "id": number,
            "image_id": number,
            "category_id": ids[row["group"]],
            "segmentation": {"size": [row["height"], row["width"]], "counts": run_lengths(np.asarray(mask) > 0)},
            "area": row["area"],
            "bbox": [left, top, right - left, bottom - top],
            "iscrowd": 0,
            "score": row["presence"],
        }

    lists = {
        "categories": categories,
        "images": (image(number, row) for number, row in enumerate(images, 1)),
        "annotations": parallel_map(annotation, enumerate(objects, 1), usable_cores()),
    }
    yield b'{"info": {"description": "Masks predicted by cbnc-jax"}, "licenses": []'
    for name, items in lists.items():
        yield f', "{name}": ['.encode()
        for index, item in enumerate(items):
            yield (b",\n" if index else b"\n") + json.dumps(item, separators=(",", ":")).encode()
        yield b"]"
    yield b"}\n"


def run_lengths(mask: Bool[np.ndarray, "H W"]) -> list[int]:
    """COCO's uncompressed RLE: down the columns, starting with a run of background."""
    flat = mask.ravel(order="F")
    changes = np.flatnonzero(np.diff(flat, prepend=False))
    return np.diff(changes, prepend=0, append=flat.size).tolist()
