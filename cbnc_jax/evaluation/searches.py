"""The truth of a search, and its scores: places within some metres of the query, or Brueghel's boxes round copies."""

import collections
import csv
import io
import itertools
import json
import math
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from cbnc_jax.errors import UsageError
from cbnc_jax.evaluation.metrics import box_iou
from cbnc_jax.evaluation.ranking import average_precision, recalls
from cbnc_jax.io.text import read_text
from cbnc_jax.segswap.retrieval.queries import Answer, Box, Hit, Query

Position = tuple[float, float]

_COLUMNS = ("path", "file", "filename", "name", "image"), ("x", "east", "easting"), ("y", "north", "northing")

_LEAST_OVERLAP = 0.3


class Truth(NamedTuple):
    """`score` gives the percentages of each ordering that it can judge."""

    queries: Sequence[Query]
    score: Callable[[Sequence[Answer]], dict[str, dict[str, float]]]


def read_truth(file: Path, queries: Sequence[Query], root: Path, database: Sequence[str], radius: float) -> Truth:
    """A JSON file of details chooses its own queries among those given; a CSV file of positions takes them all."""
    if file.suffix.lower() == ".json":
        return _of_details(file, {query.name: query for query in queries}, database)
    files = [root / path for path in database]
    positions = read_positions(file, [query.file for query in queries] + files)
    _require_metres(file, np.unique(list(positions.values()), axis=0), radius)

    def score(answers: Sequence[Answer]) -> dict[str, dict[str, float]]:
        before = {answer.query.file: [root / path for path in answer.shortlist] for answer in answers}
        after = {answer.query.file: [root / hit.path for hit in answer.hits] for answer in answers}
        orders = {"shortlist": before, "re-ranked": after}
        return {name: score_places(order, positions, files, radius) for name, order in orders.items()}

    return Truth(queries, score)


def _of_details(file: Path, queries: dict[str, Query], database: Sequence[str]) -> Truth:
    details = read_details(file)
    if missing := {detail.file for detail in details} - queries.keys():
        raise UsageError(f"{file}: names {min(missing)}, which is not among the queries")
    if missing := {name for detail in details for name, _ in detail.copies}.difference(database):
        raise UsageError(f"{file}: names {min(missing)}, which is not in the database")
    return Truth(
        [queries[detail.file]._replace(box=detail.box) for detail in details],
        lambda answers: {"re-ranked": score_details(details, [answer.hits for answer in answers])},
    )


def read_positions(file: Path, images: Sequence[Path]) -> dict[Path, Position]:
    """From a CSV file of `path,x,y`, or with a header that names those columns. Paths start at the file's folder."""
    positions: dict[Path, Position] = {}
    rows = list(_rows(file))
    # One comma that cannot part thousands shows that all are decimal commas.
    has_decimal_commas = any(
        re.search(r",(?!\d{3}\b)[^.]*$|\..*,|^-?(0|\d{4,}),", x) for _, row in rows for x in row[1:]
    )
    for number, (name, x, y) in rows:
        if has_decimal_commas:
            x, y = (re.sub(r"\.(?=\d{3}\b)", "", value).replace(",", ".") for value in (x, y))
        try:
            position = float(x), float(y)
        except ValueError as error:
            raise UsageError(
                f"{file}, line {number}: {x!r}, {y!r} are not metres such as -1200.5, nor x and y"
            ) from error
        path = _whole(file.parent / name.replace("\\", "/"))
        if not math.isfinite(sum(position)) or positions.setdefault(path, position) != position:
            raise UsageError(f"{file}, line {number}: {name} needs one finite position")
    if missing := [image for image in images if _whole(image) not in positions]:
        example = os.path.relpath(missing[0], file.parent)
        raise UsageError(f"{file}: has no position for {len(missing)} of the images; add lines such as {example},X,Y")
    return {image: positions[_whole(image)] for image in images}


def score_places(
    rankings: Mapping[Path, Sequence[Path]], positions: Mapping[Path, Position], database: Sequence[Path], radius: float
) -> dict[str, float]:
    """Percentages. `distinct` recalls keep only the best view of each position, as is usual for Tokyo 24/7."""
    tree, members = KDTree([positions[path] for path in database]), set(map(_whole, database))
    hits, distinct, precisions = [], [], []
    for query, ranked in rankings.items():
        right = {positions[path]: math.dist(positions[path], positions[query]) <= radius for path in ranked}
        hits.append([right[positions[path]] for path in ranked])
        distinct.append(list(right.values()))
        relevant = tree.query_ball_point(positions[query], radius, return_length=True) - (_whole(query) in members)
        precisions.append(average_precision(hits[-1], relevant))
    scores = recalls(hits) | {"mAP": float(np.mean(precisions))}
    if len({positions[path] for path in database}) < len(database):
        scores |= {f"distinct {name}": value for name, value in recalls(distinct).items()}
    return scores


def _require_metres(file: Path, places: np.ndarray, radius: float) -> None:
    """Degrees are numbers too. By them, all of a town lies within a metre."""
    steps = KDTree(places).query(places, 2)[0][:, 1]
    if np.linalg.norm(np.ptp(places, axis=0)) <= radius or (np.abs(places).max() <= 360 and np.median(steps) < 0.01):
        raise UsageError(
            f"{file}: its positions are too close together to be metres; convert degrees, or lower --radius"
        )


def _rows(file: Path) -> Iterator[tuple[int, list[str]]]:
    text = read_text(file)
    last = text.strip().rpartition("\n")[2]
    reader = csv.reader(io.StringIO(text), delimiter=next((mark for mark in "\t;" if last.count(mark) >= 2), ","))
    rows = [(number, [cell.strip() for cell in row]) for number, row in enumerate(reader, 1) if "".join(row).strip()]
    # A title, or a spreadsheet's `sep=` line, has too few fields to be a header or a position.
    rows = list(itertools.dropwhile(lambda row: sum(map(bool, row[1])) < 3, rows))
    header = [cell.lower() for cell in rows[0][1]] if rows else []
    named = [next((i for i, cell in enumerate(header) if cell in names), None) for names in _COLUMNS]
    columns = [0, 1, 2] if None in named else [i for i in named if i is not None]
    width = 3 if None in named else len(header)
    for number, row in rows[None not in named :]:
        if len(row) <= max(columns) or any(row[width:]):
            raise UsageError(f"{file}, line {number}: needs path,x,y in metres, or a header that names those columns")
        yield number, [row[column] for column in columns]


def _whole(path: Path) -> Path:
    return path.parent.resolve() / path.name


class Detail(NamedTuple):
    pattern: str
    file: str
    box: Box
    copies: list[tuple[str, Box]]


def read_details(file: Path) -> list[Detail]:
    """From `{pattern: [{"query": [file, box], "gt": [[file, box], ...]}, ...]}`."""

    def labelled(name: str, box: list[float]) -> tuple[str, Box]:
        left, top, right, bottom = map(float, box)
        return name.replace("\\", "/"), (left, top, right, bottom)

    text = read_text(file)
    try:
        details = [
            Detail(pattern, *labelled(*entry["query"]), [labelled(*copy) for copy in entry["gt"]])
            for pattern, entries in json.loads(text).items()
            for entry in entries
        ]
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UsageError(f"{file}: is not in the layout of brueghelTest.json ({error!r})") from error
    if not details:
        raise UsageError(f"{file}: holds no queries")
    return details


def score_details(details: Sequence[Detail], results: Sequence[Sequence[Hit]]) -> dict[str, float]:
    """Percentages. Average precisions are averaged within each pattern, and then over patterns."""
    rankings, by_pattern = [], collections.defaultdict(list)
    for detail, found in zip(details, results, strict=True):
        copies = [(name, box) for name, box in detail.copies if name != detail.file]
        images = {name for name, _ in copies}
        rankings.append([each.path in images for each in found])
        boxes = sorted((each for each in found if each.box), key=lambda each: -(each.box_score or 0))
        landed = [any(n == each.path and box_iou(b, each.box) > _LEAST_OVERLAP for n, b in copies) for each in boxes]  # type: ignore[arg-type]
        precisions = average_precision(rankings[-1], len(images)), average_precision(landed, len(copies))
        by_pattern[detail.pattern].append(precisions)
    retrieval, detection = np.mean([np.mean(scores, 0) for scores in by_pattern.values()], 0).tolist()
    return recalls(rankings) | {"mAP": retrieval, "detection mAP": detection}
