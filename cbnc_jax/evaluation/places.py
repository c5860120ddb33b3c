"""Place recognition: a match is right if it was taken within some metres of the query."""

import csv
import io
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from cbnc_jax.errors import UsageError
from cbnc_jax.evaluation.ranking import average_precision, recalls
from cbnc_jax.io.lists import read_text

Position = tuple[float, float]


def read_positions(file: Path, images: Sequence[Path]) -> dict[Path, Position]:
    """From a CSV file of `path,x,y`, with or without a header. Paths start at the file's folder."""
    positions: dict[Path, Position] = {}
    rows = [(n, row) for n, row in enumerate(csv.reader(io.StringIO(read_text(file))), 1) if "".join(row).strip()]
    for number, row in rows:
        try:
            name, x, y = (cell.strip() for cell in row)
            position = float(x), float(y)
        except ValueError as error:
            if number == rows[0][0] and len(row) == 3:
                continue
            raise UsageError(f"{file}, line {number}: is not path,x,y; use commas, and a point for decimals") from error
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


def _whole(path: Path) -> Path:
    return path.parent.resolve() / path.name
