"""Place recognition: a match is right if it was taken within some metres of the query."""

import csv
import io
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from cbnc_jax.errors import UsageError
from cbnc_jax.evaluation.ranking import average_precision, recalls
from cbnc_jax.io.text import read_text

Position = tuple[float, float]

_COLUMNS = ("path", "file", "filename", "name", "image"), ("x", "east", "easting"), ("y", "north", "northing")


def read_positions(file: Path, images: Sequence[Path]) -> dict[Path, Position]:
    """From a CSV file of `path,x,y`, or with a header that names those columns. Paths start at the file's folder."""
    positions: dict[Path, Position] = {}
    for number, (name, x, y) in _rows(file):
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


def _rows(file: Path) -> Iterator[tuple[int, list[str]]]:
    text = read_text(file)
    reader = csv.reader(io.StringIO(text), delimiter=max("\t;,", key=text.lstrip().partition("\n")[0].count))
    rows = [(number, [cell.strip() for cell in row]) for number, row in enumerate(reader, 1) if "".join(row).strip()]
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
