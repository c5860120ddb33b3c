"""The files of a search: a line for each query, and a page of the best hits."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from cbnc_jax.batch.search import SHOWN
from cbnc_jax.errors import UsageError
from cbnc_jax.features.streams import parallel_map, usable_cores
from cbnc_jax.io.images import read_photo
from cbnc_jax.io.pixels import encode, fit_inside
from cbnc_jax.report import pictures
from cbnc_jax.report.gallery import Card, Section, gallery
from cbnc_jax.segswap.retrieval import Answer, Box, Hit
from cbnc_jax.store.files import json_lines, write_atomically
from cbnc_jax.store.folder import OutputFolder

_THUMBNAIL = 240
_MOST_SHOWN = 500


def companion_folder(file: Path) -> OutputFolder:
    """For the page and the cached features of the results in `file`, which may replace earlier results only."""
    if file.exists():
        with file.open("rb") as stream:
            if (start := stream.read(10)) and (start != b'{"query": ' or not _companion(file).is_dir()):
                raise UsageError(f"--out {file}: exists, and was not written by cbnc retrieve; choose another name")
    return OutputFolder(_companion(file), "a search")


def write_answers(answers: Iterable[Answer], database: Path, file: Path, folder: OutputFolder) -> list[Answer]:
    """Returns the answers, without their flows."""
    for record in list(folder.records()):
        folder.remove(record.name)

    def illustrate(numbered: tuple[int, Answer]) -> tuple[Answer, Section | None]:
        number, answer = numbered
        section = _section(number, answer, database, folder) if number < _MOST_SHOWN else None
        return answer._replace(hits=[hit._replace(flow=None) for hit in answer.hits]), section

    kept, sections = zip(*parallel_map(illustrate, enumerate(answers), usable_cores()), strict=True)
    write_atomically(file, json_lines(map(_row, kept)))
    summary = [
        f"The best {SHOWN} matches of {min(len(kept), _MOST_SHOWN)} of {len(kept)} queries, with what they share."
    ]
    folder.write("page", {}, gallery("Retrieval", summary, [*filter(None, sections)], "An image and what it shares", 1))
    return list(kept)


def _companion(file: Path) -> Path:
    return file.with_name(f"{file.stem}_files")


def _row(answer: Answer) -> dict[str, Any]:
    def match(hit: Hit) -> dict[str, Any]:
        found = {"box": np.round(hit.box, 1).tolist(), "box_score": hit.box_score} if hit.box else {}
        return {"path": hit.path, "score": hit.score, **found}

    extras = {"box": answer.query.box, "error": answer.error}
    row = {"query": answer.query.name, "matches": [*map(match, answer.hits)]}
    return row | {name: value for name, value in extras.items() if value}


def _section(number: int, answer: Answer, database: Path, folder: OutputFolder) -> Section:
    query = answer.query
    if answer.error:
        return Section(query.name, [Card("failed", answer.error, None, None)], set_apart=True)
    shown = [("query", "", _thumbnail(query.file, None, query.box))]
    for hit in answer.hits[:SHOWN]:
        shown.append(
            (hit.path, f"{hit.score:.3f}", _thumbnail(database / hit.path, hit.flow and hit.flow.mask, hit.box))
        )
    files = {f"report/photos/{number}-{place}.jpg": picture for place, (_, _, picture) in enumerate(shown)}
    folder.write(f"pictures {number}", {}, files)
    return Section(
        query.name, [Card(title, note, name, name) for (title, note, _), name in zip(shown, files, strict=True)]
    )


def _thumbnail(file: Path, mask: Any, box: Box | None) -> bytes:
    photo = read_photo(file, 2 * _THUMBNAIL**2)
    small = fit_inside(photo.pixels, _THUMBNAIL)
    if box:
        small = pictures.boxed(small, np.divide(box, photo.shape[::-1] * 2))
    elif mask is not None:
        small = pictures.overlay(small, mask)
    return encode(small, ".jpg")
