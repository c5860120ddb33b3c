"""Experiments on cached features: any photos may form a group, under any settings."""

import argparse
import functools
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import safetensors.numpy

from cbnc_jax import Cosegmenter, Result, load_config
from cbnc_jax.batch.collection import collect
from cbnc_jax.coseg.executor import WORKING_PIXELS
from cbnc_jax.coseg.stages import Description
from cbnc_jax.evaluation.layouts import IMAGE_FOLDERS, TRUTH_FOLDERS
from cbnc_jax.evaluation.overlap import iou
from cbnc_jax.features.backbone import Attention
from cbnc_jax.features.extractor import Extractor, Patches
from cbnc_jax.features.settings import FeatureConfig
from cbnc_jax.features.streams import parallel_map, usable_cores
from cbnc_jax.io.folders import sample_first, subfolder
from cbnc_jax.io.images import Photo, read_photo
from cbnc_jax.io.masks import read_binary_mask
from cbnc_jax.io.pixels import resize
from cbnc_jax.store.files import file_digest, fingerprint, write_atomically


class Example(NamedTuple):
    image: Path
    truth: Path


class Trial(NamedTuple):
    """One class model: what it is fitted to, and what it then segments."""

    group: str
    fitted: Sequence[Example]
    scored: Sequence[Example]


Dataset = dict[str, list[Example]]
Outcomes = dict[str, list[tuple[Example, Result]]]


def add_cache_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--cache", type=Path, required=True, help="a folder for features; about 2 MB a photo")


def read_dataset(root: Path) -> Dataset:
    photos, truth = collect(subfolder(root, IMAGE_FOLDERS)), subfolder(root, TRUTH_FOLDERS)
    return {
        name: [Example(photos.root / path, (truth / path).with_suffix(".png")) for path in paths]
        for name, paths in photos.groups.items()
    }


def whole_groups(dataset: Dataset) -> list[Trial]:
    return [Trial(name, examples, examples) for name, examples in dataset.items()]


def strangers(dataset: Dataset, group: str, count: int, random: np.random.Generator) -> list[Example]:
    """Photos of other classes. One that the group holds too, as datasets with several labels allow, is no stranger."""
    own = {_digest(example.image) for example in dataset[group]}
    others = [example for examples in dataset.values() for example in examples if _digest(example.image) not in own]
    return [others[i] for i in random.choice(len(others), count, replace=False)]


def run(trials: Iterable[Trial], cache: Path, preset: str, overrides: Mapping[str, Any] | None = None) -> Outcomes:
    config = load_config(preset, overrides)
    if config.close_up:
        raise ValueError("a close-up needs features of its crop, which are not cached")
    stages = Cosegmenter(config).stages

    def describe(example: Example) -> Description:
        patches = (_patches(example.image, kind, cache) for kind in (config.class_features, config.graph_features))
        return Description(
            next(patches), next(patches), resize(_photo(example.image).pixels, (config.refine.size,) * 2)
        )

    def one_trial(trial: Trial) -> tuple[str, list[tuple[Example, Result]]]:
        sample = sample_first([example.image.name for example in trial.fitted], config.relevance.sample)
        model = stages.fit([describe(trial.fitted[i]) for i in sample[: config.relevance.sample]])
        return trial.group, [
            (example, stages.finish(_photo(example.image), seen.image, stages.segment([(model, seen)])[0]))
            for example, seen in zip(trial.scored, map(describe, trial.scored), strict=True)
        ]

    outcomes: Outcomes = {}
    for group, results in parallel_map(one_trial, trials, usable_cores(), ahead=32):
        outcomes.setdefault(group, []).extend(results)
    return outcomes


def mean_jaccard(outcomes: Outcomes) -> float:
    """By class, then over classes. An absent photo has an empty mask, and so counts as 0."""

    def jaccard(example: Example, result: Result) -> float:
        truth = read_binary_mask(example.truth)
        return iou(result.mask, truth)

    return 100 * float(np.mean([np.mean([jaccard(*pair) for pair in pairs]) for pairs in outcomes.values()]))


_digest = functools.cache(file_digest)


@functools.cache
def _photo(path: Path) -> Photo:
    return read_photo(path, WORKING_PIXELS)


@functools.cache
def _extractor(config: FeatureConfig) -> Extractor:
    return Extractor([config], "bfloat16", jax.local_devices()[:1], 1)


@functools.cache
def _patches(image: Path, config: FeatureConfig, cache: Path) -> Patches:
    file = cache / f"{fingerprint([_digest(image), vars(config)])}.safetensors"
    if not file.exists():
        extractor = _extractor(config)
        ((patches,),) = extractor.program([extractor.prepare(_photo(image).pixels)])
        tensors = {"features": patches.features} | (patches.attention._asdict() if patches.attention else {})
        write_atomically(file, safetensors.numpy.save(tensors))
    saved: dict[str, Any] = safetensors.numpy.load_file(file)
    return Patches(saved.pop("features"), Attention(**saved) if saved else None)
