"""The files that describe a whole run: results.jsonl, the report, boxes and COCO JSON."""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from cbnc_jax.batch.coco import coco_json
from cbnc_jax.batch.collection import Collection
from cbnc_jax.batch.outputs import thumbnail_name
from cbnc_jax.batch.results import RESULTS, SUMMARIES, Row, Tally, tally_rows
from cbnc_jax.errors import CbncError
from cbnc_jax.report.gallery import FIRST_PAGE, Card, Section, gallery
from cbnc_jax.store.files import Content, json_lines
from cbnc_jax.store.folder import OutputFolder

EXPORT_FILES = {"boxes": "boxes.jsonl", "coco": "coco.json", "labels": "classes.json"}
TRAINING_EXPORTS = frozenset({"cutouts", "crops", "boxes", "labels", "coco"})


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
    tally, sections = tally_rows(fact["row"] for fact in facts()), _sections(facts(), collection)
    summary = [f"{len(collection)} photos, preset {preset}: {tally}.", "Photo, relevance, mask; least certain first."]
    contents: dict[str, Content] = {
        RESULTS: json_lines(fact["row"] for fact in facts()),
        "boxes.jsonl": json_lines({key: row[key] for key in ("path", "group", "box")} for row in found()),
        "classes.json": json.dumps([{"id": 0, "name": "background"}, *categories], indent=2).encode(),
        "coco.json": coco_json(folder, found(), found(), categories, classes),
    }
    files = {file: contents[file] for file in summary_files(exports) if file in contents}
    folder.write(SUMMARIES, {}, files | gallery(collection.root.resolve().name, summary, sections))
    return tally


def _sections(facts: Iterable[dict[str, Any]], collection: Collection) -> list[Section]:
    groups: dict[str, list[tuple[float, Card]]] = {group: [] for group in collection.groups}
    absent, failed = [], []
    for fact in facts:
        row = fact["row"]
        if row["status"] == "failed":
            failed.append(Card(row["path"], row["error"], None, None))
            continue
        note = f"presence {row['presence']:.2f}, certainty {row['certainty']:.2f}"
        card = Card(row["path"], note, thumbnail_name(fact["stem"]), row["mask"])
        if row["status"] == "absent":
            absent.append(card)
        else:
            groups[row["group"]].append((row["certainty"], card))
    sections = [Section(collection.label(name), [card for _, card in sorted(cards)]) for name, cards in groups.items()]
    return [*sections, Section("Absent", absent, set_apart=True), Section("Failed", failed, set_apart=True)]
