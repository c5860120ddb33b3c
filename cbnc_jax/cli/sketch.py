"""The arguments of the commands for edges, sketches and training."""

import argparse
import importlib
import sys
from pathlib import Path

from cbnc_jax.cli.options import add_device_option, add_out_options, recall
from cbnc_jax.errors import UsageError
from cbnc_jax.io.settings import Parser
from cbnc_jax.sketch.settings import EdgeConfig
from cbnc_jax.store.manifest import Kind


def edges(arguments: list[str]) -> int:
    """Writes three edge maps of each photo, as the channels of one image. Run it again to resume."""
    parser = Parser("cbnc edges", edges.__doc__, "photos --out edges --masks out", EdgeConfig)
    parser.add_argument("images", metavar="IMAGES", help="A folder of photos or of such folders, or a photo.")
    add_out_options(parser, "edges/ and results.jsonl")
    parser.add_argument("--masks", type=str | None, help="Keep the edges inside these masks, from any tool.")
    add_device_option(parser)
    config, given = parser.read(arguments, recall(Kind.EDGES), ("masks",))
    if given.masks == "":
        raise UsageError(f"{given.out}: was made with masks; give their folder as --masks, or --masks null for none")

    from cbnc_jax.batch.edges import EdgeOptions, edges_folder
    from cbnc_jax.io.collection import collect
    from cbnc_jax.io.masks import counterparts
    from cbnc_jax.runtime.folder_run import Destination, any_failed

    photos, masks = collect(Path(given.images)), given.masks and Path(given.masks).resolve()
    options = EdgeOptions(
        counterparts(photos, masks, "masks") if masks else None, given.masks and str(masks), device=given.device
    )
    return int(any_failed(edges_folder(photos, Destination(Path(given.out), given.prune), config, options)))


def classify(arguments: list[str]) -> int:
    """Names what each sketch shows, among 125 classes or those of your own `python -m train.sketch`."""
    parser = Parser("cbnc classify", classify.__doc__, "drawing.png")
    parser.add_argument("sketches", metavar="SKETCHES", help="A sketch, or a folder of sketches or of such folders.")
    parser.add_argument(
        "--checkpoint", metavar="RUN", help="A training run or its model file; by default, the shipped one."
    )
    parser.add_argument("--json", action="store_true", help="Print a line of JSON for each sketch.")
    parser.add_argument("--top", type=int, default=5, metavar="N", help="How many classes to print.")
    parser.add_argument("--classes", nargs="+", metavar="NAME", help="Rank only these classes.")
    parser.add_argument("--single-scale", action="store_true", help="Look once at the whole page: faster, and worse.")
    add_device_option(parser)
    _, given = parser.read(arguments)
    if given.top < 1:
        raise UsageError(f"--top {given.top}: must be 1 or more")

    from cbnc_jax import SketchClassifier
    from cbnc_jax.batch.classify import classify_folder
    from cbnc_jax.io.collection import collect

    sketches = collect(Path(given.sketches))
    options = {"classes": given.classes, "multi_scale": not given.single_scale, "device": given.device}
    classifier = SketchClassifier(given.checkpoint, **options)
    return int(bool(classify_folder(sketches, classifier, given.top, given.json)))


def train(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="cbnc train", description="The same as `python -m train.NAME`.")
    parser.add_argument("name", choices=("sketch", "segswap", "edges", "coseg"), help="Add --help for its options.")
    name = parser.parse_args(arguments[:1]).name
    sys.path.insert(0, str(Path(__file__).parents[2]))  # Ahead of a train.py in the user's folder.
    return importlib.import_module(f"train.{name}.__main__").run(arguments[1:])
