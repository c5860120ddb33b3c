"""The sketch trainer's batches. Worker processes import this, so it imports no network."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cbnc_jax.sketch.views import Example, draw_sample
from train.batches import batch_maker
from train.sketch.settings import SketchTraining

CHUNK = 32


def training_batches(examples: Sequence[Example], config: SketchTraining) -> Callable[[int], Any]:
    """From a step to its images and labels."""
    return batch_maker(functools.partial(_row, examples, config), len(examples), config.loop)


def view_chunk(examples: Sequence[Example], config: SketchTraining, view: int, chunk: int) -> np.ndarray:
    """One view of `CHUNK` consecutive photos."""
    kind = config.sample.inputs[view % len(config.sample.inputs)]
    rng = np.random.default_rng([config.loop.seed, 2, view, chunk])
    members = examples[chunk * CHUNK : (chunk + 1) * CHUNK]
    return np.stack([draw_sample(example, kind, config.sample, config.network, rng) for example in members])


def _row(
    examples: Sequence[Example], config: SketchTraining, index: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.int32]:
    kind = config.sample.inputs[rng.integers(len(config.sample.inputs))]
    return draw_sample(examples[index], kind, config.sample, config.network, rng), np.int32(examples[index].label)
