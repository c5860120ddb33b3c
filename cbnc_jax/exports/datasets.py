"""The exports that describe a whole run: boxes, the names of the labels, and COCO's JSON."""

import collections
import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from cbnc_jax.exports.images import INSTANCES
from cbnc_jax.exports.polygons import Instance, coco_polygons, instances_of
from cbnc_jax.io.masks import read_binary_mask, read_instances
from cbnc_jax.runtime.folder_run import FolderRun, Row
from cbnc_jax.runtime.runner import on_host, stream
from cbnc_jax.store.files import Content, fingerprint, json_lines

DATASET_FILES = {"boxes": "boxes.jsonl", "coco": "coco.json", "labels": "classes.json"}


class Entry(NamedTuple):
    """A photo that shows its object: its line of results.jsonl, its facts in the journal, and its class's number."""

    row: Row
    facts: Row
    label: int
    instances: Path | None
    mask: Path

    def read(self) -> list[Instance]:
        """A result that was made with no instances has one."""
        labels = read_instances(self.instances) if self.instances else read_binary_mask(self.mask).view("uint8")
        return [*instances_of(labels)]


def entries_of(run: FolderRun, rows: Sequence[Row], categories: Mapping[str, Row]) -> list[Entry]:
    def entry(row: Row) -> Entry:
        record, file = run.journal[row["path"]], INSTANCES.format(run.stems[row["path"]])
        instances = run.to.out / file if file in record.files and not run.folder.is_vacant(file) else None
        return Entry(row, record.facts, categories[class_of(row)]["id"], instances, run.to.out / row["mask"])

    return [entry(row) for row in rows if row.get("box") and class_of(row) in categories]


def by_image(entries: Sequence[Entry]) -> list[list[Entry]]:
    """A photo that lies in several classes is one image. Copies within one class stay apart."""
    images: dict[Any, list[Entry]] = {}
    copies = collections.Counter[tuple[str, int]]()
    for entry in entries:
        digest = entry.facts.get("digest") or entry.row["path"]
        copies[digest, entry.label] += 1
        images.setdefault((digest, copies[digest, entry.label]), []).append(entry)
    return [*images.values()]


def export_dataset(
    kinds: Collection[str], entries: Sequence[Entry], categories: Mapping[str, Row]
) -> dict[str, Content]:
    """By path. `categories` gives each class its `id` and `name`. A file is made only as it is read."""
    contents: dict[str, Content] = {
        "boxes": json_lines(_boxes(entries)),
        "labels": json.dumps([{"id": 0, "name": "background"}, *categories.values()], indent=2).encode(),
        "coco": _coco(by_image(entries), categories),
    }
    return {file: contents[kind] for kind, file in DATASET_FILES.items() if kind in kinds}


def class_of(row: Row) -> str:
    return row.get("class_model") or row["group"]


def _boxes(entries: Sequence[Entry]) -> Iterator[Row]:
    for entry, instances in zip(entries, stream(entries, on_host(Entry.read)), strict=True):
        yield from ({"path": entry.row["path"], "group": entry.row["group"], "box": one.box} for one in instances)


def _coco(images: Sequence[list[Entry]], categories: Mapping[str, Row]) -> Iterator[bytes]:
    def image(entries: list[Entry]) -> Row:
        row = entries[0].row
        return {"id": _id(entries[0]), "file_name": row["path"], "width": row["width"], "height": row["height"]}

    def annotations(entries: list[Entry]) -> list[Row]:
        return [
            {
                "id": _id(entry, number),
                "image_id": _id(entries[0]),
                "category_id": entry.label,
                "segmentation": coco_polygons(one),
                "area": one.area,
                "bbox": [*one.box[:2], one.box[2] - one.box[0], one.box[3] - one.box[1]],
                "iscrowd": 0,
                "score": entry.row["presence"],
            }
            for entry in entries
            for number, one in enumerate(entry.read())
        ]

    lists: dict[str, Any] = {
        "categories": categories.values(),
        "images": map(image, images),
        "annotations": (one for own in stream(images, on_host(annotations)) for one in own),
    }
    yield b'{"info": {"description": "Masks predicted by cbnc-jax"}, "licenses": []'
    for name, items in lists.items():
        yield f', "{name}": ['.encode()
        for index, item in enumerate(items):
            yield (b",\n" if index else b"\n") + json.dumps(item, separators=(",", ":")).encode()
        yield b"]"
    yield b"}\n"


def _id(entry: Entry, instance: int = 0) -> int:
    """Unless it has one, from the path, so that other photos cannot change it. 52 bits fit JavaScript's floats."""
    named = [entry.row["path"], instance] if instance else entry.row["path"]
    return (not instance and entry.facts.get("image_id")) or int(fingerprint(named)[:13], 16)
