"""The truth of a search, from either kind of file: which queries to run, and how to score their answers."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from cbnc_jax.errors import UsageError
from cbnc_jax.evaluation.details import read_details, score_details
from cbnc_jax.evaluation.places import read_positions, score_places
from cbnc_jax.segswap.retrieval import Answer, Query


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
