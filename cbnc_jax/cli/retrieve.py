"""Ranks the images of DATABASE for each of QUERIES, by how much of the query they repeat."""

from pathlib import Path

import jsonargparse

from cbnc_jax.cli.options import Parser, add_device_option, add_settings, read_settings
from cbnc_jax.errors import UsageError
from cbnc_jax.report.tables import text_table
from cbnc_jax.segswap.settings import MatchConfig, SearchConfig


def run(arguments: list[str]) -> int:
    config, given = _parse(arguments)
    search = SearchConfig(given.candidates, given.detections)

    from cbnc_jax import Matcher
    from cbnc_jax.batch.collection import collect
    from cbnc_jax.batch.retrieve import Job, retrieve_files
    from cbnc_jax.evaluation.searches import read_truth
    from cbnc_jax.segswap.retrieval import Query

    images, database = collect(Path(given.queries)), collect(Path(given.database))
    queries = [Query(path, images.root / path, given.box and tuple(given.box)) for path in images.paths]
    # Read before the search, so that a fault in it costs no time.
    truth = given.truth and read_truth(Path(given.truth), queries, database.root, database.paths, given.radius)
    shortlist, cache = (name and Path(name) for name in (given.shortlist, given.cache))
    job = Job(truth.queries if truth else queries, database, Path(given.out), search, shortlist, cache)
    answers, errors = retrieve_files(job, Matcher(config, device=given.device))
    if truth:
        scores = truth.score(answers)
        rows = [[name, *(f"{value:.1f}" for value in values.values())] for name, values in scores.items()]
        print(text_table(["%", *scores["re-ranked"]], rows))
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
    add("--cache", metavar="DIR", help="Keep the features here, to share them between searches.")
    add_device_option(parser)
    parser.add_class_arguments(SearchConfig)
    add_settings(parser, MatchConfig)
    config, given = read_settings(parser, MatchConfig, parser.parse_args(arguments))
    if given.box and not (given.box[0] < given.box[2] and given.box[1] < given.box[3]):
        raise UsageError("--box is empty; give left, top, right and bottom, not a width and a height")
    if not given.radius >= 0:
        raise UsageError(f"--radius {given.radius}: must be 0 or more")
    return config, given
