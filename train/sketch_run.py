"""The stages of `python -m train.sketch`, in order."""

import dataclasses
import logging
from pathlib import Path

from cbnc_jax.batch.cluster import Cluster
from cbnc_jax.batch.collection import Collection
from cbnc_jax.batch.labelled import collect_labelled
from cbnc_jax.errors import UsageError
from cbnc_jax.io import tfds
from cbnc_jax.models.resnet import ResNet
from cbnc_jax.models.vit import ViT
from cbnc_jax.models.weights_file import weights_digest
from cbnc_jax.sketch.classifier import SketchClassifier
from cbnc_jax.sketch.network import FILE, build_network, encode_classifier, load_classifier
from cbnc_jax.store.folder import OutputFolder
from train import sketch_fit, sketch_scores
from train.demo_data import write_demo_data
from train.run_files import write_model, write_preview, write_scores
from train.sketch_data import prepare, preview
from train.sketch_settings import SketchTraining

log = logging.getLogger("cbnc_jax.train")


def train_sketch(config: SketchTraining, folder: OutputFolder, cluster: Cluster) -> int:
    """Returns how many photos and sketches could not be read."""
    base = _base(config, folder, cluster)

    def collect(sources: tuple[str, ...]) -> Collection | None:
        return collect_labelled(sources, base, folder.root / "datasets", cluster.leads) if sources else None

    # All that can be refused is refused before the long stages.
    photos, sketches, validation = map(collect, (config.photos, config.sketches, config.validation))
    assert photos is not None
    classes = list(photos.groups)
    _check_classes(photos, *filter(None, (sketches, validation)))
    network = build_network(config.network, len(classes), config.loop.seed)
    if config.start_from:
        network.backbone = _earlier_backbone(config)
    cluster.wait_for_all("listed")

    data = prepare(config, photos, base, folder.root, cluster)
    if cluster.leads:
        write_preview(folder, preview(config, data.examples))
    if config.preview_only:
        return data.counts["failed"]

    settings = [dataclasses.asdict(config.sample), dataclasses.asdict(config.network)]
    inputs = [data.key, classes, settings, weights_digest(network.backbone)]
    fit = sketch_fit.fit_head if config.frozen_views else sketch_fit.fine_tune
    network = fit(network, data.examples, config, folder.root, inputs)
    failed = data.counts["failed"]
    if cluster.leads:
        facts = {"settings": dataclasses.asdict(config), "classes": classes}
        write_model(folder, FILE, encode_classifier(network, classes), facts)
        # Through the saved file, as `cbnc classify` would.
        classifier = SketchClassifier(folder.root)
        scores = {"photos": data.counts, "seed": config.loop.seed}
        if validation:
            scores["validation"] = sketch_scores.score_photos(classifier, validation, config, base, folder.root)
        if sketches:
            scores["sketches"] = tested = sketch_scores.score_sketches(classifier, sketches)
            failed += tested["failed"]
        write_scores(folder, scores)
        print(sketch_scores.summary(scores))
        log.info("Use it with: cbnc classify SKETCHES --checkpoint %s", folder.root)
    cluster.wait_for_all("scored")
    return failed


def _base(config: SketchTraining, folder: OutputFolder, cluster: Cluster) -> Path:
    if config.demo and config.data is None:
        if cluster.leads:
            write_demo_data(folder)
        cluster.wait_for_all("demo data")
        return folder.root / "demo"
    sources = (*config.photos, *config.sketches, *config.validation)
    if config.data is None and not all(tfds.is_dataset(source) or Path(source).exists() for source in sources):
        raise UsageError(f"--data is missing; give the folder that holds {' and '.join(sources)}")
    return Path(config.data or ".").expanduser()


def _check_classes(photos: Collection, *tests: Collection) -> None:
    if len(photos.groups) < 2:
        raise UsageError(f"{photos.root}: holds one class; a classifier needs two or more")
    for test in tests:
        if unknown := sorted(test.groups.keys() - photos.groups.keys()):
            raise UsageError(f"{test.root}: no photo has its class {', '.join(unknown[:5])}; the names must match")


def _earlier_backbone(config: SketchTraining) -> ResNet | ViT:
    earlier = load_classifier(Path(config.start_from or "")).network
    if (earlier.config.backbone, earlier.config.precision) != (config.network.backbone, config.network.precision):
        raise UsageError(
            f"{config.start_from}: is {earlier.config.backbone} in {earlier.config.precision}; set the same"
        )
    return earlier.backbone
