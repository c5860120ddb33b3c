"""Batches through tf.data. Each is a function of its number alone, so the pipeline has no state to save."""

from collections.abc import Callable, Generator
from typing import Any

import cv2
import jax
import numpy as np

from cbnc_jax.features.streams import usable_cores
from cbnc_jax.io.tfds import load_tensorflow


def tf_batches(make_batch: Callable[[int], Any], numbers: range) -> Generator[Any]:
    """`make_batch(number)`, a pytree of NumPy arrays, for each number in order, on every core."""
    if not numbers:
        return
    tf = load_tensorflow()
    first, structure = jax.tree.flatten(make_batch(numbers[0]))
    failures: list[Exception] = []

    def leaves(number: np.ndarray) -> list[np.ndarray]:
        try:
            return jax.tree.leaves(make_batch(int(number)))
        except Exception as error:  # Raised below as it is: TensorFlow would wrap it in a traceback of its own.
            failures.append(error)
            return first

    dataset = (
        tf.data.Dataset.range(numbers.start + 1, numbers.stop)
        .map(
            lambda number: tf.numpy_function(leaves, [number], [leaf.dtype for leaf in first], stateful=False),
            num_parallel_calls=usable_cores(),
            deterministic=True,
        )
        .prefetch(2)
    )
    threads = cv2.getNumThreads()
    cv2.setNumThreads(1)  # The cores are taken already, and these images are too small to split.
    try:
        yield jax.tree.unflatten(structure, first)
        for batch in dataset.as_numpy_iterator():
            if failures:
                raise failures[0]
            yield jax.tree.unflatten(structure, jax.tree.leaves(batch))
    finally:
        cv2.setNumThreads(threads)
