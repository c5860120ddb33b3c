"""The arguments of the commands that make and score masks."""

import importlib.util
import json
import os
import sys
import threading
import webbrowser
from collections.abc import Collection
from pathlib import Path
from typing import Any, Literal, get_args

from jsonargparse import Namespace

from cbnc_jax.cli.options import add_device_option, add_group_options, add_out_options, recall
from cbnc_jax.coseg.settings import PRESETS, CosegConfig, Preset, completed
from cbnc_jax.errors import UsageError, log
from cbnc_jax.exports import CutoutConfig, Export
from cbnc_jax.io.settings import Parser
from cbnc_jax.runtime.processes import DistributedConfig, joined
from cbnc_jax.runtime.tuning import share_the_gpu
from cbnc_jax.settings import flat_settings
from cbnc_jax.store.manifest import Kind


def segment(arguments: list[str]) -> int:
    """Writes the mask of the object that each folder's photos share. Run it again to resume."""
    parser = Parser("cbnc segment", segment.__doc__, "photos --out out --export cutouts coco", CosegConfig, PRESETS)
    add, kinds = parser.add_argument, get_args(Export)
    add_group_options(parser)
    add_out_options(parser, "masks/, results.jsonl and report.html")
    sorts = "`auto` sorts all photos by the kind of object, whatever their folders."
    add("--groups", type=Literal["folders", "auto"], default="folders", metavar="HOW", help=sorts)
    add("--export", nargs="+", action="extend", choices=kinds, metavar="KIND", help=f"Any of: {', '.join(kinds)}.")
    add("--class-model", type=str | None, metavar="FILE", help="Apply models from `cbnc fit`, or `null`.")
    _add_examples_option(parser)
    add("--sample", type=int | None, metavar="N", help="Try N photos a group; estimate time and disk.")
    add("--workers", type=int | None, metavar="N", help="Processes on this machine; by default, as many as pay.")
    add("--cutouts", type=CutoutConfig, default=CutoutConfig())
    add("--cluster", type=DistributedConfig, default=DistributedConfig())
    remembered = ("groups", "group_depth", "class_model", "examples", *flat_settings(CutoutConfig(), "cutouts."))
    config, given = parser.read(arguments, _starting_point, remembered)

    from cbnc_jax.batch.segment import SegmentOptions, segment_folder
    from cbnc_jax.coseg.deferred import Deferred
    from cbnc_jax.runtime.folder_run import Destination, any_failed

    class_model, examples = (name and Path(name) for name in (given.class_model, given.examples))
    exports = frozenset(given.export or ())
    options = SegmentOptions(
        exports, class_model, given.group_depth, given.sample, examples, given.cutouts, given.groups, given.workers
    )
    share_the_gpu()
    with joined(given.cluster) as processes:
        to = Destination(Path(given.out), given.prune, processes)
        rows = segment_folder(given.images, to, Deferred(config, given.device), options)
        return int(processes.leads and any_failed(rows))


def _add_examples_option(parser: Parser) -> None:
    what = "What you mean: a folder of masks or labelme files, a COCO file, or a .jsonl of points and boxes."
    parser.add_argument("--examples", type=str | None, metavar="PATH", help=what)


def _starting_point(given: Namespace) -> dict[str, Any]:
    """What the folder remembers, unless the class models need the settings that they were fitted with."""
    remembered = completed(recall(Kind.MASKS)(given))
    if given.class_model:
        from cbnc_jax.coseg.class_model import fitted_settings

        fitted = fitted_settings(Path(given.class_model))
        ours, theirs = (
            [settings.get("class_features"), settings.get("relevance", {}).get("method")]
            for settings in (remembered, fitted)
        )
        if ours != theirs:
            return remembered | fitted | {"group_depth": remembered.get("group_depth")}
    return remembered


def review(arguments: list[str]) -> int:
    """Opens a page in the browser, on which to correct, approve and reject an output folder's masks."""
    parser = Parser("cbnc review", review.__doc__, "out")
    parser.add_argument("out", metavar="OUT", help="An output folder of `cbnc segment`.")
    parser.add_argument("--port", type=int, default=0, metavar="N", help="On 127.0.0.1; by default, any that is free.")
    parser.add_argument("--no-browser", action="store_true", help="Only print the page's address.")
    add_device_option(parser)
    _, given = parser.read(arguments)
    stored = completed(recall(Kind.MASKS)(given))
    if not stored:
        raise UsageError(f"{given.out}: holds no masks; give the --out of `cbnc segment`")
    if not 0 <= given.port < 2**16:
        raise UsageError(f"--port {given.port}: must be from 0 to 65535")
    if not (stored["images"].startswith("tfds:") or Path(stored["images"]).exists()):
        raise UsageError(f"{stored['images']}: is not there; run `cbnc segment` on where the photos are now")
    if not all(map(importlib.util.find_spec, ("cachetools", "flask", "waitress"))):
        raise UsageError("the review page needs the `review` extra: pip install cachetools flask waitress")
    config, _ = Parser("cbnc review", settings=CosegConfig, presets=PRESETS).read([], lambda _: stored)

    from cbnc_jax.batch.segmenting import Segmenting, SegmentOptions
    from cbnc_jax.coseg.pipeline import Pipeline
    from cbnc_jax.review.server import serve
    from cbnc_jax.runtime.folder_run import Destination

    def announce(address: str) -> None:
        print(address, flush=True)
        log.info("The page is at that address until you press Ctrl-C. Each action is saved at once.")
        # Without a display, Python would start a text browser in this terminal.
        has_display = sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))
        if has_display and not given.no_browser:
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()

    class_model, examples = (stored.get(name) and Path(stored[name]) for name in ("class_model", "examples"))
    cutouts = CutoutConfig(**stored.get("cutouts", {}))
    options = SegmentOptions(
        frozenset(),
        class_model,
        stored["group_depth"],
        stored["sample"],
        examples,
        cutouts,
        stored.get("groups", "folders"),
    )
    pipeline = Pipeline(config, given.device)
    serve(Segmenting(stored["images"], Destination(Path(given.out)), pipeline, options), given.port, announce)
    return 0


def fit(arguments: list[str]) -> int:
    """Saves what each folder's photos share, for `cbnc segment --class-model`."""
    parser = Parser("cbnc fit", fit.__doc__, "photos --out models.safetensors", CosegConfig, PRESETS)
    add_group_options(parser)
    parser.add_argument("--out", required=True, metavar="FILE", help="The safetensors file to write, or to add to.")
    parser.add_argument("--prune", action="store_true", help="Drop the file's models of other groups.")
    _add_examples_option(parser)
    config, given = parser.read(arguments, _fitted_with, ("group_depth",))

    from cbnc_jax.batch.fit import fit_folder
    from cbnc_jax.coseg.pipeline import Pipeline

    pipeline, examples = Pipeline(config, given.device), given.examples and Path(given.examples)
    return int(bool(fit_folder(given.images, Path(given.out), pipeline, given.group_depth, given.prune, examples)))


def _fitted_with(given: Namespace) -> dict[str, Any]:
    from cbnc_jax.coseg.class_model import existing_models, fitted_settings

    return fitted_settings(Path(given.out)) if existing_models(Path(given.out)) else {}


def demo(arguments: list[str]) -> int:
    """Composes six scenes that share a cup, segments them, and draws each step."""
    parser = Parser("cbnc demo", demo.__doc__, "--preset fast")
    parser.add_argument("--out", default="cbnc-demo", metavar="DIR", help="The folder for the scenes and the picture.")
    parser.add_argument("--preset", type=Preset, default="default", help="The method and its models.")
    add_device_option(parser)
    _, given = parser.read(arguments, recall(Kind.DEMO), ("preset",))

    from cbnc_jax import Cosegmenter
    from cbnc_jax.batch.demo import PICTURE, run_demo
    from cbnc_jax.evaluation.metrics import iou

    pairs = run_demo(Path(given.out), Cosegmenter(given.preset, device=given.device))
    overlap = sum(iou(*pair) for pair in pairs) / len(pairs)
    print(f"The masks overlap the shared cup at IoU {overlap:.2f}. See {Path(given.out) / PICTURE}")
    return 0


def evaluate(arguments: list[str]) -> int:
    """Scores binary or grey masks by class and overall: J, P, MAE, maximum F, S-measure, Boundary IoU and PQ."""
    parser = Parser("cbnc evaluate", evaluate.__doc__, "out dataset/gt")
    parser.add_argument("masks", metavar="MASKS", help="An output folder, or any folder of <class>/<stem>.png.")
    parser.add_argument("truth", metavar="TRUTH", help="The true masks, or the dataset folder that holds them.")
    parser.add_argument("--json", action="store_true", help="Print JSON instead of a table.")
    parser.add_argument("--subset", action="store_true", help="Leave out the true masks that have no prediction.")
    _, given = parser.read(arguments)

    from cbnc_jax.evaluation.folders import score_folders, score_instances
    from cbnc_jax.evaluation.metrics import panoptic_quality, summarise
    from cbnc_jax.report.tables import text_table

    images = score_folders(Path(given.masks), Path(given.truth), given.subset)
    matched = score_instances(Path(given.masks), Path(given.truth), given.subset)

    def scores(names: Collection[str]) -> tuple[dict[str, float], list[str]]:
        """By name, and as the cells of a table."""
        summary = summarise({name: images[name] for name in names})
        instances = [image for name in names for image in matched.get(name, ())]
        quality = {"PQ": panoptic_quality(instances)} if instances else {}
        return summary._asdict() | quality, [*summary.cells(), *(f"{value:.1f}" for value in quality.values())]

    classes, overall = {name: scores([name]) for name in images}, scores(images)
    if given.json:
        print(json.dumps({"overall": overall[0], "classes": {name: named for name, (named, _) in classes.items()}}))
    else:
        rows = [[name, *cells] for name, (_, cells) in [*classes.items(), ("overall", overall)]]
        print(text_table(["class", *overall[0]], rows))
    return 0
