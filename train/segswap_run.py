"""The stages of `python -m train.segswap`, in order."""

import dataclasses
import functools
import logging
from pathlib import Path
from typing import Any

from cbnc_jax.batch.annotations import Annotated, from_coco, from_masks
from cbnc_jax.batch.cluster import Cluster
from cbnc_jax.batch.collection import group_paths
from cbnc_jax.batch.counterparts import counterparts
from cbnc_jax.batch.lost import lost_folder
from cbnc_jax.features.devices import local_devices
from cbnc_jax.features.streams import parallel_map, usable_cores
from cbnc_jax.io.folders import list_images
from cbnc_jax.io.pixels import Pixels, fit_inside
from cbnc_jax.models.weights_file import weights_digest
from cbnc_jax.report import pictures
from cbnc_jax.report.tables import text_table
from cbnc_jax.segswap.checkpoints import FILE, TrainedMatcher, build_matcher, encode_matcher, load_matcher
from cbnc_jax.segswap.descriptors import Describer
from cbnc_jax.store.files import file_digest, fingerprint
from cbnc_jax.store.folder import OutputFolder, is_output_folder
from train.loop import Trainer
from train.run_files import write_model, write_preview, write_scores
from train.sampling import threaded_batches
from train.segswap_loss import Batch, matching_loss
from train.segswap_mining import train_on_hard_negatives
from train.segswap_pairs import Pairs
from train.segswap_scores import score_masks
from train.segswap_settings import SegSwapTraining

log = logging.getLogger("cbnc_jax.train")

_ONE_IN = 20  # Photos are held out for the test.


def train_matcher(config: SegSwapTraining, folder: OutputFolder, cluster: Cluster) -> None:
    matcher, describer = _start(config)
    photos, digests = _photos(config, folder.root, cluster)
    held_out = photos[::_ONE_IN] if config.test_pairs and len(photos) >= 5 * _ONE_IN else []
    training = [photo for number, photo in enumerate(photos) if number % _ONE_IN or not held_out]
    # Neither the count nor the caching changes what a pair is.
    recipe = dataclasses.asdict(dataclasses.replace(config.pairs, count=1, cache=False))
    data = fingerprint([digests, len(training), recipe, describer.digest, config.loop.seed])
    cache = folder.root / "features" / data[:12] if config.pairs.cache else None
    pairs = Pairs(training, config.pairs, describer, config.loop.seed, cache)
    if cluster.leads:
        write_preview(folder, _preview(pairs))

    settings = [dataclasses.asdict(part) for part in (matcher.config, config.loss, config.mining)]
    inputs = [data, config.pairs.count, settings, weights_digest(matcher.network)]
    loop = dataclasses.replace(config.loop, save_every=config.steps) if config.mining.pool else config.loop
    loss = functools.partial(matching_loss, config.loss)
    trainer = Trainer(matcher.network, loss, loop, config.steps, folder.root, inputs)
    if config.mining.pool:
        train_on_hard_negatives(trainer, pairs, config)
    else:
        steps = range(trainer.step, config.steps)
        trainer.run(threaded_batches(lambda index, _: Batch(pairs[index]), config.pairs.count, loop, steps))
    if cluster.leads:
        matcher = matcher._replace(network=trainer.model)
        write_model(folder, FILE, encode_matcher(matcher), {"settings": dataclasses.asdict(config)})
        if held_out:
            unseen = Pairs(held_out, dataclasses.replace(config.pairs, uses=1), describer, config.loop.seed)
            tests = list(parallel_map(unseen.__getitem__, range(config.test_pairs), usable_cores()))
            scores = score_masks(matcher.network, tests)
            write_scores(folder, scores)
            print(text_table(["on unseen photos", ""], [[name, f"{value:.3f}"] for name, value in scores.items()]))
        log.info("Use it with: cbnc match A B --out OUT --matcher %s", folder.root)
    cluster.wait_for_all("scored")


def _start(config: SegSwapTraining) -> tuple[TrainedMatcher, Describer]:
    if config.start_from:
        matcher = load_matcher(config.start_from)
        return matcher, Describer(matcher.features, local_devices())
    describer = Describer(config.features, local_devices())
    network = build_matcher(config.network, config.features, describer.width, config.loop.seed)
    return TrainedMatcher(network, config.network, config.features, describer.width), describer


def _photos(config: SegSwapTraining, run: Path, cluster: Cluster) -> tuple[list[Annotated], Any]:
    """With the digests of all that they were read from."""
    root, source = Path(config.data or "").expanduser(), Path(config.masks).expanduser()
    if source.suffix.lower() == ".json":
        photos, files = from_coco(root, source), [source]
    else:
        own = run.resolve()  # The run may lie among the photos.
        collection = group_paths(root, list_images(root, skip=lambda folder: folder == own or is_output_folder(folder)))
        if config.masks == "lost":
            lost_folder(collection, source := run / "lost", cluster=cluster)
        masks = counterparts(collection, source, "masks")
        photos, files = from_masks(collection, masks), list(masks.values())
    return photos, list(parallel_map(file_digest, files + [photo.file for photo in photos], usable_cores()))


def _preview(pairs: Pairs) -> Pixels:
    columns = []
    for scene in map(pairs.scene, range(8)):
        pasted = scene.pasted[0]
        a, b = (fit_inside(pixels, 168) for pixels in (scene.pixels, pasted.pixels))
        columns.append([a, b, pictures.overlay(a, pasted.source.mask), pictures.overlay(b, pasted.target.mask)])
    return pictures.sheet(list(zip(*columns, strict=True)), ["source", "pasted", "truth", "truth"])
