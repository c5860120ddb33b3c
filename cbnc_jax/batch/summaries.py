"""The files that describe a whole run: results.jsonl, the report, boxes and COCO JSON."""

import collections
import dataclasses
import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import cv2
import numpy as np
from jaxtyping import Bool

from cbnc_jax.batch.collection import Collection
from cbnc_jax.batch.outputs import thumbnail_name
from cbnc_jax.errors import CbncError
from cbnc_jax.features.streams import parallel_map, usable_cores
from cbnc_jax.report.gallery import FIRST_PAGE, Card, Section, gallery
from cbnc_jax.store.files import Content, json_lines
from cbnc_jax.store.folder import OutputFolder

RECORD = "/summaries"  # No photo's relative path starts with a slash.
RESULTS = "results.jsonl"
EXPORT_FILES = {"boxes": "boxes.jsonl", "coco": "coco.json", "labels": "classes.json"}
TRAINING_EXPORTS = frozenset({"cutouts", "crops", "boxes", "labels", "coco"})

Row = dict[str, Any]


@dataclasses.dataclass
class Tally:
    statuses: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    with_object: int = 0
    errors: dict[str, str] = dataclasses.field(default_factory=dict)

    def __str__(self) -> str:
        return ", ".join(f"{self.statuses[status]} {status}" for status in ("ok", "absent", "failed"))


def summary_files(exports: frozenset[str]) -> list[str]:
    return [RESULTS, FIRST_PAGE, *(file for kind, file in EXPORT_FILES.items() if kind in exports)]


def write_summaries(
    folder: OutputFolder, collection: Collection, exports: frozenset[str], classes: Mapping[str, int], preset: str
) -> Tally:
    """Each file is streamed from the records, so that a million photos need little memory."""

    def facts() -> Iterator[dict[str, Any]]:
        for paths in collection.groups.values():
            for path in paths:
                if (record := folder.read(path)) is None:
                    raise CbncError(f"{folder.root}: has no result for {path}; all processes must share this folder")
                yield record.facts

    def found() -> Iterator[Row]:
        return (fact["row"] for fact in facts() if fact["row"].get("box"))

    categories = [{"id": classes[group], "name": collection.label(group)} for group in collection.groups]
    tally, sections = _survey(facts(), collection)
    summary = [f"{len(collection)} photos, preset {preset}: {tally}.", "Photo, relevance, mask; least certain first."]
    contents: dict[str, Content] = {
        RESULTS: json_lines(fact["row"] for fact in facts()),
        "boxes.jsonl": json_lines({key: row[key] for key in ("path", "group", "box")} for row in found()),
        "classes.json": json.dumps([{"id": 0, "name": "background"}, *categories], indent=2).encode(),
        "coco.json": _coco(folder, found(), found(), categories, classes),
    }
    files = {file: contents[file] for file in summary_files(exports) if file in contents}
    folder.write(RECORD, {}, files | gallery(collection.root.resolve().name, summary, sections))
    return tally


def run_lengths(mask: Bool[np.ndarray, "H W"]) -> list[int]:
    """COCO's uncompressed RLE: down the columns, starting with a run of background."""
    flat = mask.ravel(order="F")
    changes = np.flatnonzero(np.diff(flat, prepend=False))
    return np.diff(changes, prepend=0, append=flat.size).tolist()


def _survey(facts: Iterable[dict[str, Any]], collection: Collection) -> tuple[Tally, list[Section]]:
    tally = Tally()
    groups: dict[str, list[tuple[float, Card]]] = {group: [] for group in collection.groups}
    absent, failed = [], []
    for fact in facts:
        row = fact["row"]
        tally.statuses[row["status"]] += 1
        tally.with_object += bool(row.get("box"))
        if row["status"] == "failed":
            tally.errors[row["path"]] = row["error"]
            failed.append(Card(row["path"], row["error"], None, None))
            continue
        note = f"presence {row['presence']:.2f}, certainty {row['certainty']:.2f}"
        card = Card(row["path"], note, thumbnail_name(fact["stem"]), row["mask"])
        if row["status"] == "absent":
            absent.append(card)
        else:
            groups[row["group"]].append((row["certainty"], card))
    sections = [Section(collection.label(name), [card for _, card in sorted(cards)]) for name, cards in groups.items()]
    return tally, [*sections, Section("Absent", absent, set_apart=True), Section("Failed", failed, set_apart=True)]


def _coco(
    folder: OutputFolder, images: Iterable[Row], objects: Iterable[Row], categories: list[Row], ids: Mapping[str, int]
) -> Iterator[bytes]:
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
