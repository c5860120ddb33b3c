"""Order and augmentation as functions of the seed and a sample's number, so that a step says where the data stand."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from cbnc_jax.features.devices import stack_padded
from cbnc_jax.features.streams import parallel_map, usable_cores
from train.settings import LoopConfig

Draw = Callable[[int, np.random.Generator], Any]


def batch_maker(draw: Draw, count: int, config: LoopConfig) -> Callable[[int], Any]:
    """From a step to this process's rows of it. `draw(index, rng)` makes a row; an epoch visits each index once."""
    size = config.batch_size // jax.process_count()
    return functools.partial(_batch, draw, count, config, jax.process_index() * size, size)


def threaded_batches(draw: Draw, count: int, config: LoopConfig, steps: range) -> Iterator[Any]:
    return parallel_map(batch_maker(draw, count, config), steps, usable_cores())


def _batch(draw: Draw, count: int, config: LoopConfig, offset: int, size: int, step: int) -> Any:
    first = step * config.batch_size + offset
    rows = []
    for number in range(first, first + size):
        epoch, place = divmod(number, count)
        rows.append(draw(_order(config.seed, epoch, count)[place], np.random.default_rng([config.seed, 1, number])))
    return stack_padded(rows, size)


@functools.lru_cache(maxsize=4)
def _order(seed: int, epoch: int, count: int) -> list[int]:
    return np.random.default_rng([seed, 0, epoch]).permutation(count).tolist()
