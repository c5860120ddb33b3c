"""The row of results.jsonl that each photo gets, and what a run says of them at its end."""

import collections
import dataclasses
import logging
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

log = logging.getLogger(__name__)

SUMMARIES = "/summaries"  # The record of the files that describe a whole run. No photo's path starts with a slash.
RESULTS = "results.jsonl"
_ERRORS_SHOWN = 10

Row = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Tally:
    statuses: collections.Counter[str]
    with_object: int
    errors: dict[str, str]

    def __str__(self) -> str:
        return ", ".join(f"{self.statuses[status]} {status}" for status in ("ok", "absent", "failed"))


def tally_rows(rows: Iterable[Row]) -> Tally:
    statuses, with_object, errors = collections.Counter[str](), 0, {}
    for row in rows:
        statuses[row["status"]] += 1
        with_object += bool(row.get("box"))
        if "error" in row:
            errors[row["path"]] = row["error"]
    return Tally(statuses, with_object, errors)


def report_failures(errors: Mapping[str, str], listed_in: Path | None = None) -> None:
    """All of them, unless a file lists them."""
    for path, error in list(errors.items())[: _ERRORS_SHOWN if listed_in else None]:
        log.warning("%s: %s", path, error)
    if listed_in and len(errors) > _ERRORS_SHOWN:
        log.warning("%s lists all %d failures.", listed_in, len(errors))
