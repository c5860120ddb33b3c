"""Ranks the images of DATABASE for each of QUERIES, by how much of the query they repeat."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING

import jsonargparse

from cbnc_jax.cli.options import Parser, add_device_option, add_settings, read_settings
from cbnc_jax.errors import UsageError, require_range
from cbnc_jax.features.memory import keep_freed_memory
from cbnc_jax.report.tables import text_table
from cbnc_jax.segswap.settings import MatchConfig

if TYPE_CHECKING:
    from collections.abc import Callable

    from cbnc_jax.batch.collection import Collection
    from cbnc_jax.batch.retrieve import Answer, Query

    Scorer = Callable[[list[Answer]], dict[str, dict[str, float]]]

log = logging.getLogger(__name__)

_CANDIDATES = 50


def run(arguments: list[str]) -> int:
    config, given = _parse(arguments)
    keep_freed_memory()

    from cbnc_jax import Matcher
    from cbnc_jax.batch.answers import companion_folder, write_answers
    from cbnc_jax.batch.collection import collect
    from cbnc_jax.batch.descriptors import DescriptorStore
    from cbnc_jax.batch.progress import report_failures
    from cbnc_jax.batch.retrieve import Search
    from cbnc_jax.io.shortlists import read_shortlists

    file, database = Path(given.out), collect(Path(given.database))
    folder = companion_folder(file)
    queries, score = _queries(given, collect(Path(given.queries)), database)
    # A detail says little about its whole image, so a box is looked for everywhere.
    candidates = given.candidates or (len(database) if given.shortlist or queries[0].box else _CANDIDATES)
    names = [query.name for query in queries]
    shortlists = given.shortlist and read_shortlists(Path(given.shortlist), names, database.paths, candidates + 1)
    matcher = Matcher(config, device=given.device)
    with folder.locked():
        folder.write_manifest({"matcher": config.matcher})
        store = DescriptorStore(Path(given.cache or folder.root / "features"), matcher)
        search = Search(matcher, store, database, candidates, given.detections, shortlists)
        answers = write_answers(search(queries), database.root, file, folder)
    errors = {str(path): error for path, error in store.errors.items()}
    errors |= {str(answer.query.file): answer.error for answer in answers if answer.error}
    report_failures(errors)
    if score:
        scores = score(answers)
        rows = [[name, *(f"{value:.1f}" for value in values.values())] for name, values in scores.items()]
        print(text_table(["%", *scores["re-ranked"]], rows))
    log.info("Wrote %s. See %s", file, folder.root / "report.html")
    return int(bool(errors))


def _parse(arguments: list[str]) -> tuple[MatchConfig, jsonargparse.Namespace]:
    parser = Parser(prog="cbnc retrieve", usage="%(prog)s QUERIES DATABASE --out FILE [options]", description=__doc__)
    add = parser.add_argument
    add("queries", metavar="QUERIES", help="An image, or a folder of images.")
    add("database", metavar="DATABASE", help="A folder of images.")
    add("--out", required=True, metavar="FILE", help="The JSON lines to write; the page goes to a folder beside it.")
    add("--box", type=float, nargs=4, metavar=("L", "T", "R", "B"), help="Look for this part of the query, in pixels.")
    add("--shortlist", metavar="FILE", help="Re-rank these: lines like those of --out, or a .npy of scores.")
    add("--truth", metavar="FILE", help="Print recall and mAP: a CSV of path,x,y in metres, or Brueghel's JSON.")
    add("--radius", type=float, default=25.0, metavar="METRES", help="A place within this distance is right.")
    add("--candidates", type=int | None, metavar="N", help=f"Re-rank N: {_CANDIDATES}, or all with a box or shortlist.")
    add("--detections", type=int, default=10, metavar="N", help="With a box, find it in the first N matches.")
    add("--cache", metavar="DIR", help="Keep the features here, to share them between searches.")
    add_device_option(parser)
    add_settings(parser, MatchConfig)
    config, given = read_settings(parser, MatchConfig, parser.parse_args(arguments))
    require_range(given, 1, 1e9, "candidates")
    require_range(given, 0, 1e9, "detections", "radius")
    if given.box and not (given.box[0] < given.box[2] and given.box[1] < given.box[3]):
        raise UsageError("--box is empty; give left, top, right and bottom, not a width and a height")
    return config, given


def _queries(
    given: jsonargparse.Namespace, images: "Collection", database: "Collection"
) -> tuple[list["Query"], "Scorer | None"]:
    """The truth is read before the search, so that a fault in it costs no time."""
    from cbnc_jax.batch.retrieve import Query
    from cbnc_jax.evaluation import details, places

    if given.truth and given.truth.lower().endswith(".json"):
        wanted = details.read_details(Path(given.truth))
        for root, names, known in (
            (images.root, {detail.file for detail in wanted}, images.paths),
            (database.root, {name for detail in wanted for name, _ in detail.copies}, database.paths),
        ):
            if missing := names.difference(known):
                raise UsageError(f"{given.truth}: names {min(missing)}, which {root} lacks")

        def score_details(answers: list["Answer"]) -> dict[str, dict[str, float]]:
            found = [[details.Found(hit.path, hit.box, hit.box_score) for hit in answer.hits] for answer in answers]
            return {"re-ranked": details.score_details(wanted, found)}

        return [Query(detail.file, images.root / detail.file, detail.box) for detail in wanted], score_details

    queries = [Query(path, images.root / path, given.box and tuple(given.box)) for path in images.paths]
    if not given.truth:
        return queries, None
    files = [database.root / path for path in database.paths]
    positions = places.read_positions(Path(given.truth), [query.file for query in queries] + files)

    def score_places(answers: list["Answer"]) -> dict[str, dict[str, float]]:
        orders = {"shortlist": [a.shortlist for a in answers], "re-ranked": [[h.path for h in a.hits] for a in answers]}
        return {
            name: places.score_places(
                {
                    a.query.file: [database.root / path for path in paths]
                    for a, paths in zip(answers, order, strict=True)
                },
                positions,
                files,
                given.radius,
            )
            for name, order in orders.items()
        }

    return queries, score_places
