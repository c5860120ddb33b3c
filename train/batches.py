"""Batches as functions of the seed and their number, so that a step says where the data stand and no state is saved."""

import functools
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import cv2
import jax
import numpy as np

from cbnc_jax.io.tfds import load_tensorflow
from cbnc_jax.runtime.runner import parallel_map, usable_cores
from cbnc_jax.runtime.tuning import keep_freed_memory
from train.settings import LoopConfig

Draw = Callable[[int, np.random.Generator], Any]

_MOST_WORKERS = 16
_make_batch: Callable[[int], Any]  # Set in each worker.


def batch_maker(draw: Draw, count: int, config: LoopConfig) -> Callable[[int], Any]:
    """From a step to this process's rows of it. `draw(index, rng)` makes a row; an epoch visits each index once."""
    size = config.batch_size // jax.process_count()
    return functools.partial(_batch, draw, count, config, jax.process_index() * size, size)


def threaded_batches(draw: Draw, count: int, config: LoopConfig, steps: range) -> Iterator[Any]:
    return parallel_map(batch_maker(draw, count, config), steps)


def _batch(draw: Draw, count: int, config: LoopConfig, offset: int, size: int, step: int) -> Any:
    first = step * config.batch_size + offset
    rows = []
    for number in range(first, first + size):
        epoch, place = divmod(number, count)
        rows.append(draw(_order(config.seed, epoch, count)[place], np.random.default_rng([config.seed, 1, number])))
    return jax.tree.map(lambda *leaves: np.stack(leaves), *rows)


@functools.lru_cache(maxsize=4)
def _order(seed: int, epoch: int, count: int) -> list[int]:
    return np.random.default_rng([seed, 0, epoch]).permutation(count).tolist()


def tf_batches(make_batch: Callable[[int], Any], numbers: range) -> Generator[Any]:
    """`make_batch(number)`, a pytree of NumPy arrays, for each number in order.

    It runs in other processes, so it must be picklable and use no device. A sample is a hundred short calls, between
    which threads would queue for the interpreter.
    """
    if not numbers:
        return
    workers, failures = min(usable_cores(), len(numbers), _MOST_WORKERS), list[Exception]()
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _start_worker, (make_batch,)) as pool:
        started = pool.submit(_work, numbers[0])
        tf = load_tensorflow()
        first, structure = jax.tree.flatten(started.result())

        def leaves(number: np.ndarray) -> list[np.ndarray]:
            try:
                return jax.tree.leaves(pool.submit(_work, int(number)).result())
            except Exception as error:  # Raised below as it is: TensorFlow would wrap it in a traceback of its own.
                failures.append(error)
                return first

        dataset = tf.data.Dataset.range(numbers.start + 1, numbers.stop).map(
            lambda number: tf.numpy_function(leaves, [number], [leaf.dtype for leaf in first], stateful=False),
            num_parallel_calls=2 * workers,
            deterministic=True,
        )
        options = tf.data.Options()
        options.threading.private_threadpool_size = 2 * workers  # They only wait; two each keep a worker busy.
        yield jax.tree.unflatten(structure, first)
        for batch in dataset.prefetch(2).with_options(options).as_numpy_iterator():
            if failures:
                raise failures[0]
            yield jax.tree.unflatten(structure, jax.tree.leaves(batch))


def _start_worker(make_batch: Callable[[int], Any]) -> None:
    global _make_batch
    _make_batch = make_batch
    keep_freed_memory()
    cv2.setNumThreads(1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent answers an interrupt.
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """A parent that is killed cannot stop its workers."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _work(number: int) -> Any:
    return _make_batch(number)
