"""Labels the photos, makes scenes of them, and trains first the patch heads and then the outline network."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from flax import nnx

from cbnc_jax.errors import CbncError, UsageError, log
from cbnc_jax.io.collection import collect
from cbnc_jax.models import patch_heads
from cbnc_jax.models.own_files import encode_weights, weights_digest
from cbnc_jax.refine import network
from cbnc_jax.runtime.runner import progress_bar
from cbnc_jax.store.cache import Cache
from cbnc_jax.store.files import file_digest, fingerprint
from train.batches import Draw, threaded_batches
from train.command import TrainingRun
from train.coseg import scenes
from train.coseg.heads import head_sample, heads_loss, trimmed_masks
from train.coseg.lessons import SIDE, Lesson, Teacher
from train.coseg.outlines import Sources, outline_loss, outline_sample
from train.coseg.settings import CosegTraining
from train.loop import Loss, Trainer

_SCENES_A_FILE = 50


def train(config: CosegTraining, run: TrainingRun) -> None:
    if config.data is None:
        raise UsageError(f"--data is missing; give the folder that holds {', '.join(config.photos + config.scenes)}")
    folder, seed = run.folder, config.loop.seed
    for module in (patch_heads, network):
        folder.require_replaceable(module.KIND, module.WEIGHTS)
    classes = [group for name in config.photos for group in _groups(Path(config.data, name), config.per_class)]
    singles = [[photo] for name in config.scenes for group in _groups(Path(config.data, name)) for photo in group]
    digests = [[*map(file_digest, group)] for group in classes + singles]
    teacher = Teacher(config, Cache(folder.root / "features"))
    data = fingerprint([teacher.key, digests, len(classes), config.made, seed])

    def fit[Model: nnx.Module](model: Model, loss: Loss, draw: Draw, count: int, steps: int, inputs: Any) -> Model:
        trainer = Trainer(model, loss, config.loop, steps, folder.root, inputs)
        trainer.run(threaded_batches(draw, count, config.loop, range(trainer.step, steps)))
        return trainer.model

    def save(model: nnx.Module, kind: str, file: str, **facts: Any) -> None:
        if run.processes.leads:
            facts["settings"] = dataclasses.asdict(dataclasses.replace(config, data=None))
            folder.write(kind, {}, {file: encode_weights(model, kind, facts)})
            log.info("Wrote %s", folder.root / file)

    def made(name: str, make: Callable[[int, np.random.Generator], scenes.Scene]) -> list[Lesson]:
        def numbered(number: int) -> scenes.Scene:
            return make(number, np.random.default_rng([seed, number]))

        parts = [range(config.made)[i : i + _SCENES_A_FILE] for i in range(0, config.made, _SCENES_A_FILE)]
        return [*chain(*_each(f"Making {name}", lambda part: teacher.made(numbered, part, [data, name]), parts))]

    with run.writing(config):
        groups = _each(
            "Labelling", lambda pair: teacher.labelled(*pair), [*zip(classes + singles, digests, strict=True)]
        )
        labelled, alone = [*chain(*groups[: len(classes)])], [*chain(*groups[len(classes) :])]
        cut_outs = [cut_out for lesson in labelled if (cut_out := scenes.cut_out_of(lesson.pixels, lesson.alpha))]
        if not cut_outs:
            raise CbncError(f"{config.data}: no photo shows one whole object to paste; give photos that do")
        grounds = [lesson.pixels for lesson in 3 * alone + labelled[::2]]
        tiles = [[np.dstack(lesson[:2]) for lesson in group] for group in groups[: len(classes)]]
        mosaics = made("mosaics", lambda n, rng: scenes.mosaic(tiles[n % len(tiles)], grounds, SIDE, rng))
        pasted = made("scenes", lambda _, rng: scenes.compose(cut_outs, grounds, SIDE, rng))

        # A single photo's mask is too often the wrong thing to say where an object ends.
        samples = [(x, True, True) for x in labelled] + [(x, True, False) for x in alone]
        samples += [(x, False, True) for x in 2 * mosaics + pasted]
        heads = patch_heads.PatchHeads(teacher.channels, teacher.backbone, rngs=nnx.Rngs(seed))
        heads = fit(heads, heads_loss, lambda i, _: head_sample(*samples[i]), len(samples), config.head_steps, data)
        save(heads, patch_heads.KIND, patch_heads.WEIGHTS, channels=teacher.channels, backbone=teacher.backbone)

        seen = [[*zip(kind, trimmed_masks(heads, kind), strict=True)] for kind in (labelled, mosaics, pasted)]
        draw = functools.partial(outline_sample, Sources(seen, cut_outs, grounds))
        outlines = network.OutlineNetwork(rngs=nnx.Rngs(seed))
        outlines = fit(outlines, outline_loss, draw, len(labelled), config.steps, [data, weights_digest(heads)])
        save(outlines, network.KIND, network.WEIGHTS)


def _groups(folder: Path, most: int | None = None) -> list[list[Path]]:
    photos = collect(folder, group_depth=1)
    return [
        [photos.root / path for path in paths] for paths in (photos.sampled(most) if most else photos).groups.values()
    ]


def _each(label: str, function: Callable[[Any], list[Lesson]], items: Sequence[Any]) -> list[list[Lesson]]:
    with progress_bar(label, len(items)) as bar:
        return [(function(item), bar.update())[0] for item in items]
