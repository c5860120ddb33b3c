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
from cbnc_jax.store.files import Content, json_lines

DATASET_FILES = {"boxes": "boxes.jsonl", "coco": "coco.json", "labels": "classes.json"}


def export_dataset(
    kinds: Collection[str], out: Path, rows: Sequence[Row], categories: Mapping[str, Row]
) -> dict[str, Content]:
    """By path. `categories` gives each group its `id` and `name`. A file is made only as it is read."""
    found = [row for row in rows if row.get("box")]
    contents: dict[str, Content] = {
        "boxes": json_lines({field: row[field] for field in ("path", "group", "box")} for row in found),
        "labels": json.dumps([{"id": 0, "name": "background"}, *categories.values()], indent=2).encode(),
        "coco": _coco(out, found, categories),
    }
    return {file: contents[kind] for kind, file in DATASET_FILES.items() if kind in kinds}


def run_lengths(mask: Bool[np.ndarray, "H W"]) -> list[int]:
    """COCO's uncompressed RLE: down the columns, starting with a run of background."""
    flat = mask.ravel(order="F")
    changes = np.flatnonzero(np.diff(flat, prepend=False))
    return np.diff(changes, prepend=0, append=flat.size).tolist()


def _coco(out: Path, rows: Sequence[Row], categories: Mapping[str, Row]) -> Iterator[bytes]:
    def image(number: int, row: Row) -> Row:
        return {"id": number, "file_name": row["path"], "width": row["width"], "height": row["height"]}

    def annotation(number: int) -> Row:
        row = rows[number - 1]
        mask = read_binary_mask(out / row["mask"])
        return {
            "id": number,
            "image_id": number,
            "category_id": categories[row["group"]]["id"],
            "segmentation": {"size": mask.shape, "counts": run_lengths(mask)},
            "area": cv2.countNonZero(mask.view(np.uint8)),
            "bbox": cv2.boundingRect(mask.view(np.uint8)),
            "iscrowd": 0,
            "score": row["presence"],
        }

    lists: dict[str, Any] = {
        "categories": categories.values(),
        "images": (image(number, row) for number, row in enumerate(rows, 1)),
        "annotations": stream(range(1, len(rows) + 1), on_host(annotation)),
    }
    yield b'{"info": {"description": "Masks predicted by cbnc-jax"}, "licenses": []'
    for name, items in lists.items():
        yield f', "{name}": ['.encode()
        for index, item in enumerate(items):
            yield (b",\n" if index else b"\n") + json.dumps(item, separators=(",", ":")).encode()
        yield b"]"
    yield b"}\n"
