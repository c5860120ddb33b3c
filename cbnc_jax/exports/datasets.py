"""The exports that describe a whole run: boxes, the names of the labels, and COCO's JSON."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from jaxtyping import Bool

from cbnc_jax.io.masks import read_binary_mask
from cbnc_jax.runtime.folder_run import Row
from cbnc_jax.runtime.runner import on_host, stream
from cbnc_jax.store.files import Content, fingerprint, json_lines

DATASET_FILES = {"boxes": "boxes.jsonl", "coco": "coco.json", "labels": "classes.json"}


def export_dataset(
    kinds: Collection[str], out: Path, rows: Sequence[Row], categories: Mapping[str, Row]
) -> dict[str, Content]:
    """By path. `categories` gives each class its `id` and `name`. A file is made only as it is read."""
    found = [row for row in rows if row.get("box")]
    contents: dict[str, Content] = {
        "boxes": json_lines({field: row[field] for field in ("path", "group", "box")} for row in found),
        "labels": json.dumps([{"id": 0, "name": "background"}, *categories.values()], indent=2).encode(),
        "coco": _coco(out, found, categories),
    }
    return {file: contents[kind] for kind, file in DATASET_FILES.items() if kind in kinds}


def class_of(row: Row) -> str:
    return row.get("class_model") or row["group"]


def run_lengths(mask: Bool[np.ndarray, "H W"]) -> list[int]:
    """COCO's uncompressed RLE: down the columns, starting with a run of background."""
    flat = mask.ravel(order="F")
    changes = np.flatnonzero(np.diff(flat, prepend=False))
    return np.diff(changes, prepend=0, append=flat.size).tolist()


def _coco(out: Path, rows: Sequence[Row], categories: Mapping[str, Row]) -> Iterator[bytes]:
    def image(row: Row) -> Row:
        return {"id": _image_id(row), "file_name": row["path"], "width": row["width"], "height": row["height"]}

    def annotation(row: Row) -> Row:
        mask = read_binary_mask(out / row["mask"])
        return {
            "id": _image_id(row),
            "image_id": _image_id(row),
            "category_id": categories[class_of(row)]["id"],
            "segmentation": {"size": mask.shape, "counts": run_lengths(mask)},
            "area": cv2.countNonZero(mask.view(np.uint8)),
            "bbox": cv2.boundingRect(mask.view(np.uint8)),
            "iscrowd": 0,
            "score": row["presence"],
        }

    lists: dict[str, Any] = {
        "categories": categories.values(),
        "images": map(image, rows),
        "annotations": stream(rows, on_host(annotation)),
    }
    yield b'{"info": {"description": "Masks predicted by cbnc-jax"}, "licenses": []'
    for name, items in lists.items():
        yield f', "{name}": ['.encode()
        for index, item in enumerate(items):
            yield (b",\n" if index else b"\n") + json.dumps(item, separators=(",", ":")).encode()
        yield b"]"
    yield b"}\n"


def _image_id(row: Row) -> int:
    """Unless it has one, from the path, so that other photos cannot change it. 52 bits fit JavaScript's floats."""
    return row["id"] or int(fingerprint(row["path"])[:13], 16)
