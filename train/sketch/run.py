"""The stages of `python -m train.sketch`, in order."""

import dataclasses
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from flax import nnx

from cbnc_jax.errors import UsageError, log
from cbnc_jax.features.settings import as_keyed
from cbnc_jax.io.pixels import encode
from cbnc_jax.models.backbones import digest_in
from cbnc_jax.models.resnet import ResNet
from cbnc_jax.models.vit import ViT
from cbnc_jax.sketch.classifier import (
    FILE,
    HEAD,
    SketchClassifier,
    SketchNetwork,
    Trained,
    encode_classifier,
    load_classifier,
    pretrained_backbone,
)
from cbnc_jax.store.files import write_atomically
from train.command import TrainingRun
from train.sketch import fit, scores
from train.sketch.data import Preparation, preview
from train.sketch.demo_data import demo_files
from train.sketch.discriminant import CALIBRATION
from train.sketch.settings import SketchTraining


def train(config: SketchTraining, run: TrainingRun) -> int:
    """Returns how many photos and sketches could not be read."""
    root, is_demo = run.folder.root, config.demo and config.data is None
    if not config.preview_only:
        run.require_replaceable(FILE)
    demo = demo_files() if is_demo and not run.folder.has("demo", {}) else {}
    with tempfile.TemporaryDirectory() as scratch:  # So that the demo too is checked before the run is written to.
        for file, content in demo.items():
            write_atomically(Path(scratch, file), content)
        base = Path(scratch if demo else root, "demo") if is_demo else Path(config.data or ".").expanduser()
        preparation = Preparation(config, base, run)
    backbone = _earlier_backbone(config) if config.start_from else pretrained_backbone(config.network)
    preparation.check(with_folders=not demo)
    classes = list(preparation.photos.groups)

    # A preview is remembered too, unless that would replace the settings of a training.
    is_aside = config.preview_only and run.folder.manifest and not run.folder.manifest.get("preview")
    remembered = None if is_aside else dataclasses.replace(config, preview_only=False)
    with run.writing(remembered, classes=classes, preview=config.preview_only):
        if is_demo:
            if run.processes.leads and demo:
                run.folder.write("demo", {}, demo)
            run.processes.wait_for_all()
            preparation = Preparation(config, root / "demo", run)
        data = preparation.prepare()
        run.write_preview(lambda: encode(preview(config, data.examples)))
        if config.preview_only:
            return data.counts["failed"]

        network = SketchNetwork(config.network, backbone, len(classes), rngs=nnx.Rngs(config.loop.seed))
        inputs = [data.key, classes, *_identity(config, backbone)]
        network = (fit.fit_head if config.frozen_views else fit.fine_tune)(network, data.examples, config, root, inputs)

        def score(file: Path) -> dict[str, Any]:
            classifier, found = SketchClassifier(file), {"photos": data.counts, "seed": config.loop.seed}
            if preparation.validation:
                maps = preparation.validation_maps()
                found["validation"] = scores.score_photos(classifier, preparation.validation, maps, config)
            if aside := data.held_out:
                edges, labels = [each.edges for each in aside], np.array([each.label for each in aside])
                found["held_out_edges"] = scores.score_edges(classifier, edges, labels, config)
            if preparation.sketches:
                found["sketches"] = scores.score_sketches(classifier, preparation.sketches)
            return found

        if not run.processes.leads:
            return data.counts["failed"]
        trained = Trained(network, classes, CALIBRATION if config.head == "discriminant" else None)
        found = run.write_model(FILE, encode_classifier(trained), score)
        is_head_enough = config.frozen_views and not config.start_from
        run.folder.write("head", {}, {HEAD: encode_classifier(trained, with_backbone=False)} if is_head_enough else {})
    print(scores.summary(found))
    log.info("Use it with: cbnc classify SKETCHES --checkpoint %s", root)
    return data.counts["failed"] + found.get("sketches", {}).get("failed", 0)


def _identity(config: SketchTraining, backbone: ResNet | ViT) -> list[Any]:
    """Names a training's checkpoints: alike on all machines, and as release 0.1.0 did, which had no `bend`."""
    sample, precision = dataclasses.asdict(config.sample), as_keyed(config.network.precision)
    if not config.sample.rbte.geometry.bend:
        del sample["rbte"]["geometry"]["bend"]
    return [[sample, dataclasses.asdict(config.network) | {"precision": precision}], digest_in(backbone, precision)]


def _earlier_backbone(config: SketchTraining) -> ResNet | ViT:
    earlier = load_classifier(Path(config.start_from or "")).network
    name, precision = earlier.config.backbone, earlier.config.precision
    if (name, as_keyed(precision)) != (config.network.backbone, as_keyed(config.network.precision)):
        raise UsageError(f"{config.start_from}: is {name} in {precision}; set the same")
    return earlier.backbone
