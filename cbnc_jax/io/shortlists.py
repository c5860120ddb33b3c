"""A user's own shortlists: lines as `cbnc retrieve` writes them, or a matrix of scores."""

import json
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cbnc_jax.errors import UsageError
from cbnc_jax.io.text import numbered_lines


def read_shortlists(file: Path, queries: Sequence[str], database: Sequence[str], count: int) -> dict[str, list[str]]:
    """The best `count` paths of the database for each query."""
    is_matrix = file.suffix == ".npy"
    lists = _from_matrix(file, queries, database, count) if is_matrix else _from_lines(file, queries, database)
    if missing := [query for query in queries if query not in lists]:
        raise UsageError(f"{file}: has no line for the query {missing[0]}; each query needs one")
    return {query: lists[query][:count] for query in queries}


def _from_lines(file: Path, queries: Sequence[str], database: Sequence[str]) -> dict[str, list[str]]:
    known, asked = ({_plain(path): path for path in paths} for paths in (database, queries))
    lists: dict[str, list[str]] = {}
    for place, line in numbered_lines(file):
        try:
            row = json.loads(line)
            query = _plain(row["query"])
            paths = [_plain(match if isinstance(match, str) else match["path"]) for match in row["matches"]]
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise UsageError(f'{place}: is not {{"query": PATH, "matches": [PATH, ...]}}') from error
        if unknown := [path for path in paths if path not in known]:
            raise UsageError(f"{place}: the database has no {unknown[0]}; give paths such as {database[0]}")
        if query in asked:
            lists[asked[query]] = list(dict.fromkeys([*lists.get(asked[query], ()), *map(known.__getitem__, paths)]))
    return lists


def _from_matrix(file: Path, queries: Sequence[str], database: Sequence[str], count: int) -> dict[str, list[str]]:
    try:
        scores = np.load(file, mmap_mode="r")
    except (OSError, ValueError, EOFError) as error:
        raise UsageError(f"{file}: is missing, or is not an array of numbers from numpy.save") from error
    if scores.shape != (len(queries), len(database)) or scores.dtype.kind not in "fiu":
        raise UsageError(f"{file}: is {scores.dtype} {scores.shape}; it needs numbers, {len(queries), len(database)}")
    paths = sorted(database)
    best = (np.argsort(-row.astype(float), kind="stable")[:count] for row in scores)
    return {query: [paths[i] for i in row] for query, row in zip(sorted(queries), best, strict=True)}


def _plain(path: str) -> str:
    return unicodedata.normalize("NFC", path.replace("\\", "/").removeprefix("./"))
