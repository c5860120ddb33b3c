"""The arguments of the commands that find repeated details."""

from argparse import BooleanOptionalAction
from pathlib import Path

import jsonargparse

from cbnc_jax.cli.options import add_device_option, add_out_options, recall
from cbnc_jax.errors import UsageError, log
from cbnc_jax.io.settings import Parser
from cbnc_jax.report.tables import text_table
from cbnc_jax.segswap.settings import DiscoveryConfig, MatchConfig, SearchConfig, search_folder
from cbnc_jax.settings import flat_settings
from cbnc_jax.store.folder import remembered_settings
from cbnc_jax.store.manifest import Kind


def match(arguments: list[str]) -> int:
    """Finds what two images share. Writes both masks, the correspondences and a picture, and prints the score."""
    parser = Parser("cbnc match", match.__doc__, "a.jpg b.jpg --out match", MatchConfig)
    parser.add_argument("a", metavar="A", help="An image.")
    parser.add_argument("b", metavar="B", help="Another.")
    parser.add_argument("--out", required=True, help="The folder for the masks, match.json and match.png.")
    add_device_option(parser)
    config, given = parser.read(arguments, recall(Kind.MATCH))

    from cbnc_jax import Matcher
    from cbnc_jax.batch.match import PICTURE, match_files

    found = match_files(Path(given.a), Path(given.b), Path(given.out), Matcher(config, device=given.device))
    print(f"{found.score:.4f}")
    log.info("%d patches match. See %s", len(found.points), Path(given.out) / PICTURE)
    return 0


def retrieve(arguments: list[str]) -> int:
    """Ranks the images of DATABASE for each of QUERIES, by how much of the query they repeat."""
    config, given = _retrieve_arguments(arguments)
    search = SearchConfig(given.candidates, given.detections)

    from cbnc_jax import Matcher
    from cbnc_jax.batch.retrieve import RetrieveOptions, retrieve_files
    from cbnc_jax.evaluation.searches import read_truth
    from cbnc_jax.io.collection import collect
    from cbnc_jax.segswap.retrieval.queries import Query

    images, database = collect(Path(given.queries)), collect(Path(given.database))
    queries = [Query(path, images.root / path, given.box and tuple(given.box)) for path in images.paths]
    # Read before the search, so that a fault in it costs no time.
    truth = given.truth and read_truth(Path(given.truth), queries, database.root, database.paths, given.radius)
    shortlist, cache = given.shortlist and Path(given.shortlist), _cache(given.cache)
    options, matcher = RetrieveOptions(search, shortlist, cache), Matcher(config, device=given.device)
    answers, errors = retrieve_files(truth.queries if truth else queries, database, Path(given.out), matcher, options)
    if truth:
        scores = truth.score(answers)
        rows = [[name, *(f"{value:.1f}" for value in values.values())] for name, values in scores.items()]
        print(text_table(["%", *scores["re-ranked"]], rows))
    return int(bool(errors))


def _retrieve_arguments(arguments: list[str]) -> tuple[MatchConfig, jsonargparse.Namespace]:
    parser = Parser("cbnc retrieve", retrieve.__doc__, "query.jpg photos --out found.jsonl", MatchConfig)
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
    config, given = parser.read(arguments, lambda g: remembered_settings(search_folder(Path(g.out)), Kind.SEARCH))
    if given.box and not (given.box[0] < given.box[2] and given.box[1] < given.box[3]):
        raise UsageError("--box is empty; give left, top, right and bottom, not a width and a height")
    if not given.radius >= 0:
        raise UsageError(f"--radius {given.radius}: must be 0 or more")
    return config, given


def discover(arguments: list[str]) -> int:
    """Finds the details that images repeat, with their masks, and the images that are duplicates."""
    parser = Parser("cbnc discover", discover.__doc__, "photos --out clusters", MatchConfig)
    parser.add_argument("images", metavar="IMAGES", help="A folder of images, with all below it.")
    add_out_options(parser, "clusters.jsonl, the masks and report.html")
    parser.add_argument("--cache", metavar="DIR", help="Keep features and matches here, to share them between runs.")
    add_device_option(parser)
    parser.add_argument("--discovery", type=DiscoveryConfig, default=DiscoveryConfig())
    config, given = parser.read(arguments, recall(Kind.DISCOVERY), [*flat_settings(DiscoveryConfig(), "discovery.")])

    import cbnc_jax
    from cbnc_jax.batch.discover import discover_folder
    from cbnc_jax.io.collection import collect
    from cbnc_jax.runtime.folder_run import Destination

    images, to = collect(Path(given.images)), Destination(Path(given.out), given.prune)
    by_copies = config.finds_copies and not given.discovery.asks_for_graph
    matcher = config if by_copies else cbnc_jax.Matcher(config, device=given.device)
    return int(bool(discover_folder(images, to, matcher, given.discovery, _cache(given.cache))))


def _cache(name: str | None) -> Path | None:
    if name and Path(name).is_file():
        raise UsageError(f"--cache {name}: is a file; name a folder")
    return Path(name) if name else None


def lost(arguments: list[str]) -> int:
    """Writes the mask of each photo's most salient object, by LOST. Run it again to resume."""
    parser = Parser("cbnc lost", lost.__doc__, "photos --out salient")
    parser.add_argument("images", metavar="IMAGES", help="A folder of photos or of such folders, or a photo.")
    add_out_options(parser, "masks/ and results.jsonl")
    parser.add_argument("--coarse", action=BooleanOptionalAction, default=False, help="Leave out the bilateral solver.")
    add_device_option(parser)
    _, given = parser.read(arguments, recall(Kind.LOST), ("coarse",))

    from cbnc_jax.batch.lost import lost_folder
    from cbnc_jax.io.collection import collect
    from cbnc_jax.runtime.folder_run import Destination, any_failed

    to = Destination(Path(given.out), given.prune)
    return int(any_failed(lost_folder(collect(Path(given.images)), to, not given.coarse, given.device)))
