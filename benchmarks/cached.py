"""Experiments on cached features: any photos may form a group, under any settings. There is no closer look."""

import argparse
import functools
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from cbnc_jax import Cosegmenter, Result, load_config
from cbnc_jax.coseg.segment import PhotoFeatures
from cbnc_jax.evaluation.folders import IMAGE_FOLDERS, TRUTH_FOLDERS
from cbnc_jax.evaluation.metrics import iou
from cbnc_jax.io.collection import collect, subfolder
from cbnc_jax.io.masks import read_binary_mask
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


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--cache", type=Path, required=True, help="a folder for features; about 2 MB a photo")
    parser.add_argument("--per-group", type=int, metavar="N", help="only this many photos of each group")
    parser.add_argument("--precision", choices=["bfloat16", "float32"], default="bfloat16")


def read_dataset(root: Path, per_group: int | None = None) -> Dataset:
    photos, truth = collect(subfolder(root, IMAGE_FOLDERS)), subfolder(root, TRUTH_FOLDERS)
    return {
        name: [Labelled(photos.root / path, (truth / path).with_suffix(".png")) for path in paths]
        for name, paths in (photos.sampled(per_group) if per_group else photos).groups.items()
    }


def whole_groups(dataset: Dataset) -> list[Trial]:
    return [Trial(name, examples, examples) for name, examples in dataset.items()]


def outliers(dataset: Dataset, group: str, count: int, random: np.random.Generator) -> list[Labelled]:
    """Photos of other classes. One that the group holds too, as datasets with several labels allow, is no outlier."""
    own = {_digest(example.image) for example in dataset[group]}
    others = [example for examples in dataset.values() for example in examples if _digest(example.image) not in own]
    return [others[i] for i in random.choice(len(others), count, replace=False)]


def run(trials: Iterable[Trial], cache: Path, preset: str, overrides: Mapping[str, Any] | None = None) -> Outcomes:
    cosegmenter = Cosegmenter(load_config(preset, overrides))

    def features(examples: Sequence[Labelled]) -> list[PhotoFeatures]:
        return [_features(example.image, cosegmenter, cache) for example in examples]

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


def _features(image: Path, cosegmenter: Cosegmenter, folder: Path) -> PhotoFeatures:
    config, extractor = cosegmenter.config, cosegmenter.pipeline.extractor
    settings = [*map(vars, extractor.configs), config.keep_aspect, config.precision, extractor.heads_digest]
    cache, key = Cache(folder), fingerprint([_digest(image), settings])
    if (arrays := cache.get(key)) is None:
        leaves = jax.tree.leaves(cosegmenter.describe([image]))
        cache.put(key, arrays := {str(number): leaf for number, leaf in enumerate(leaves)})
    return cosegmenter.pipeline.features_from([arrays[str(number)] for number in range(len(arrays))])
