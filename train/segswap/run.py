"""The stages of `python -m train.segswap`, in order."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path

from cbnc_jax.batch.lost import lost_folder
from cbnc_jax.errors import UsageError, log
from cbnc_jax.features.descriptors import Describer
from cbnc_jax.io.collection import group_paths, list_images
from cbnc_jax.io.masks import counterparts
from cbnc_jax.io.pixels import encode, fit_inside
from cbnc_jax.models.own_files import weights_digest
from cbnc_jax.report import pictures
from cbnc_jax.report.tables import text_table
from cbnc_jax.runtime.folder_run import Destination, FolderRun, current_files
from cbnc_jax.runtime.programs import local_devices
from cbnc_jax.runtime.runner import on_host, stream
from cbnc_jax.segswap.matching.checkpoints import FILE, TrainedMatcher, build_matcher, encode_matcher, load_matcher
from cbnc_jax.segswap.synthesis.segments import Annotated, from_coco, from_masks
from cbnc_jax.store.cache import Cache
from cbnc_jax.store.files import file_digest, fingerprint
from cbnc_jax.store.manifest import Kind, output_manifest
from train.batches import threaded_batches
from train.command import TrainingRun
from train.loop import Trainer
from train.segswap.loss import PairBatch, matching_loss
from train.segswap.mining import score_masks, train_on_hard_negatives
from train.segswap.pairs import Pairs
from train.segswap.settings import SegSwapTraining

_ONE_IN = 20  # Photos are held out for the test.


def train(config: SegSwapTraining, run: TrainingRun) -> None:
    if config.data is None:
        raise UsageError("--data is missing; give a folder of photos")
    run.require_replaceable(FILE)
    segments = _segments(config, run)
    matcher, describer = _start(config)
    Pairs([], config.pairs, describer, 0)  # Its styles and their weights may be refused.
    with run.writing(config):
        photos, files = segments()
        folder, digests = run.folder, list(stream(files + [photo.file for photo in photos], on_host(file_digest)))
        held_out = photos[::_ONE_IN] if config.test_pairs and len(photos) >= 5 * _ONE_IN else []
        training = [photo for number, photo in enumerate(photos) if number % _ONE_IN or not held_out]
        # Neither the count nor the caching changes what a pair is.
        recipe = dataclasses.asdict(dataclasses.replace(config.pairs, count=1, cache=False))
        data = fingerprint([digests, len(training), recipe, describer.digest, config.loop.seed])
        cache = Cache(folder.root / "features" / data[:12]) if config.pairs.cache else None
        pairs = Pairs(training, config.pairs, describer, config.loop.seed, cache)
        run.write_preview(lambda: _preview(pairs))

        settings = [dataclasses.asdict(part) for part in (matcher.config, config.loss, config.mining)]
        inputs = [data, config.pairs.count, settings, weights_digest(matcher.network)]
        loop = dataclasses.replace(config.loop, save_every=config.steps) if config.mining.pool else config.loop
        loss = functools.partial(matching_loss, config.loss)
        trainer = Trainer(matcher.network, loss, loop, config.steps, folder.root, inputs)
        if config.mining.pool:
            train_on_hard_negatives(trainer, pairs, config)
        else:
            steps = range(trainer.step, config.steps)
            trainer.run(threaded_batches(lambda index, _: PairBatch(pairs[index]), config.pairs.count, loop, steps))

        def score(_: Path) -> dict[str, float]:
            unseen = Pairs(held_out, dataclasses.replace(config.pairs, uses=1), describer, config.loop.seed)
            tests = list(stream(range(config.test_pairs if held_out else 0), on_host(unseen.__getitem__)))
            return score_masks(trainer.model, tests) if tests else {}

        if run.processes.leads:
            if scores := run.write_model(FILE, encode_matcher(matcher._replace(network=trainer.model)), score):
                print(text_table(["on unseen photos", ""], [[name, f"{value:.3f}"] for name, value in scores.items()]))
            log.info("Use it with: cbnc match A B --out OUT --matcher %s", folder.root)


def _start(config: SegSwapTraining) -> tuple[TrainedMatcher, Describer]:
    if config.start_from:
        matcher = load_matcher(config.start_from)
        return matcher, Describer(matcher.features, local_devices())
    describer = Describer(config.features, local_devices())
    network = build_matcher(config.network, config.features, describer.width, config.loop.seed)
    return TrainedMatcher(network, config.network, config.features, describer.width), describer


def _segments(config: SegSwapTraining, run: TrainingRun) -> Callable[[], tuple[list[Annotated], list[Path]]]:
    """Checks the inputs. What it returns makes the photos' segments, and names the files that those are read from."""
    root, source = Path(config.data or "").expanduser(), Path(config.masks).expanduser()
    if source.suffix.lower() == ".json":
        annotated = from_coco(root, source)
        return lambda: (annotated, [source])
    photos = group_paths(root, list_images(root, lambda folder: bool(output_manifest(folder)), quiet=False))
    to = Destination(run.folder.root / "lost", run.prune, run.processes)
    given = None if config.masks == "lost" else counterparts(photos, source, "masks")
    if given is None:
        FolderRun(photos, to, Kind.LOST)  # It may be refused.

    def make() -> tuple[list[Annotated], list[Path]]:
        masks = given or current_files(lost_folder(photos, to), to.out)
        return from_masks(photos, masks), list(masks.values())

    return make


def _preview(pairs: Pairs) -> bytes:
    columns = []
    for scene in map(pairs.scene, range(8)):
        pasted = scene.pasted[0]
        a, b = (fit_inside(pixels, 168) for pixels in (scene.pixels, pasted.pixels))
        columns.append([a, b, pictures.overlay(a, pasted.source.mask), pictures.overlay(b, pasted.target.mask)])
    return encode(pictures.sheet(list(zip(*columns, strict=True)), ["source", "pasted", "truth", "truth"]))
