"""Reads output folders of format 1, which release 0.1.0 wrote. The first run that writes there converts them."""

import contextlib
import json
from pathlib import Path
from typing import Any

from cbnc_jax.store.journal import Record
from cbnc_jax.store.manifest import PRIVATE, Kind

RECORDS = f"{PRIVATE}/records"


def old_records(root: Path, kind: Kind) -> list[Record]:
    """Format 1 has a file for each record, keeps a failure as if it were a result, and splits a search's page."""
    records = []
    for path in sorted((root / RECORDS).glob("*/*.json")):
        with contextlib.suppress(ValueError):  # Cut short by a power cut.
            record = Record(**json.loads(path.read_bytes()))
            error = record.facts.get("row", {}).get("error")
            records.append(Record(record.name, {"error": error}, {}) if error else record)
    if kind == Kind.SEARCH:
        return [Record("page", {}, {file: digest for record in records for file, digest in record.files.items()})]
    ids = _old_image_ids(root) if records else {}
    return [r._replace(facts=r.facts | {"image_id": ids[r.name]}) if r.name in ids else r for r in records]


def _old_image_ids(root: Path) -> dict[str, int]:
    """Format 1 counts the images of coco.json. Each keeps its number."""
    try:
        return {image["file_name"]: image["id"] for image in json.loads((root / "coco.json").read_bytes())["images"]}
    except OSError, ValueError, KeyError, TypeError:
        return {}


def old_settings(manifest: dict[str, Any]) -> dict[str, Any]:
    """Format 1 has `settings` for some kinds only. The empty `masks` stands for a folder that it does not name."""
    method = manifest.get("method", {})
    if manifest["kind"] == Kind.EDGES:
        return (method["detection"] or {}) | {"masks": "" if method["masked"] else None}
    if manifest["kind"] == Kind.LOST:
        return {"coarse": not method["refine"]}
    settings = manifest | manifest.get("settings", {})
    if manifest["kind"] in (Kind.MATCH, Kind.SEARCH, Kind.DISCOVERY):
        settings |= {"copies": False, "score": settings.get("score", {}) | {"blanks": True}}
    return settings | ({"held_out": 0} if manifest["kind"] == Kind.SKETCH_RUN else {})


def is_old_search(results: Path, companion: Path) -> bool:
    """Format 1 keeps no digest of a search's results. Whether the file is still in the form that it was written in."""
    try:
        lines = results.read_bytes().decode().splitlines(keepends=True)
        rows, page = [json.loads(line) for line in lines], (companion / "report.html").read_text("utf-8")
        fields = {name for row in rows for each in (row, *row["matches"]) for name in each}
    except OSError, ValueError, KeyError, TypeError:
        return False
    is_plain = fields <= {"query", "matches", "box", "error", "path", "score", "box_score"}
    return is_plain and lines == [json.dumps(row) + "\n" for row in rows] and f" of {len(rows)} queries" in page
