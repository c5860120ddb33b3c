"""Experiments on cached features: any photos may form a group, under any settings."""

import argparse
import functools
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cbnc_jax import Cosegmenter, Result, load_config
from cbnc_jax.coseg.pipeline import WORKING_PIXELS, PhotoFeatures
from cbnc_jax.evaluation.folders import IMAGE_FOLDERS, TRUTH_FOLDERS
from cbnc_jax.evaluation.metrics import iou
from cbnc_jax.features.extractor import Attention, Extractor, Patches
from cbnc_jax.features.settings import FeatureConfig
from cbnc_jax.io.collection import collect, subfolder
from cbnc_jax.io.images import read_photo
from cbnc_jax.io.masks import read_binary_mask
from cbnc_jax.runtime.programs import local_devices
from cbnc_jax.store.cache import Cache
from cbnc_jax.store.files import file_digest, fingerprint


class Labelled(NamedTuple):
    image: Path
    truth: Path


class Trial(NamedTuple):
    """One class model: what it is fitted to, and what it then segments."""

    group: str
    fitted: Sequence[Labelled]
    scored: Sequence[Labelled]


Dataset = dict[str, list[Labelled]]
Outcomes = dict[str, list[tuple[Labelled, Result]]]


def add_cache_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--cache", type=Path, required=True, help="a folder for features; about 2 MB a photo")


def read_dataset(root: Path) -> Dataset:
    photos, truth = collect(subfolder(root, IMAGE_FOLDERS)), subfolder(root, TRUTH_FOLDERS)
    return {
        name: [Labelled(photos.root / path, (truth / path).with_suffix(".png")) for path in paths]
        for name, paths in photos.groups.items()
    }


def whole_groups(dataset: Dataset) -> list[Trial]:
    return [Trial(name, examples, examples) for name, examples in dataset.items()]


def outliers(dataset: Dataset, group: str, count: int, random: np.random.Generator) -> list[Labelled]:
    """Photos of other classes. One that the group holds too, as datasets with several labels allow, is no outlier."""
    own = {_digest(example.image) for example in dataset[group]}
    others = [example for examples in dataset.values() for example in examples if _digest(example.image) not in own]
    return [others[i] for i in random.choice(len(others), count, replace=False)]


def run(trials: Iterable[Trial], cache: Path, preset: str, overrides: Mapping[str, Any] | None = None) -> Outcomes:
    config = load_config(preset, overrides)
    cosegmenter, kinds = Cosegmenter(config), (config.class_features, config.graph_features)

    def features(examples: Sequence[Labelled]) -> list[PhotoFeatures]:
        return [PhotoFeatures(*(_patches(example.image, kind, cache) for kind in kinds)) for example in examples]

    outcomes: Outcomes = {}
    for group, fitted, scored in trials:
        model = cosegmenter.fit([example.image for example in fitted], features(fitted))
        results = cosegmenter.stream([example.image for example in scored], model, features(scored))
        outcomes.setdefault(group, []).extend(zip(scored, results, strict=True))
    return outcomes


def mean_jaccard(outcomes: Outcomes) -> float:
    """By class, then over classes. An absent photo has an empty mask, and so counts as 0."""

    def jaccard(example: Labelled, result: Result) -> float:
        truth = read_binary_mask(example.truth)
        return iou(result.mask, truth)

    return 100 * float(np.mean([np.mean([jaccard(*pair) for pair in pairs]) for pairs in outcomes.values()]))


_digest = functools.cache(file_digest)


@functools.cache
def _extractor(config: FeatureConfig) -> Extractor:
    return Extractor([config], "bfloat16", local_devices(each=1))


@functools.cache
def _patches(image: Path, config: FeatureConfig, folder: Path) -> Patches:
    cache, key = Cache(folder), fingerprint([_digest(image), vars(config)])
    arrays: Any = cache.get(key)
    if arrays is None:
        extractor = _extractor(config)
        ((patches,),) = extractor.program([extractor.prepare(read_photo(image, WORKING_PIXELS).pixels)])
        cache.put(
            key, arrays := {"features": patches.features} | (patches.attention._asdict() if patches.attention else {})
        )
    return Patches(arrays.pop("features"), Attention(**arrays) if arrays else None)
