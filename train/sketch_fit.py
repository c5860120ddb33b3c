"""Two ways to train the classifier: all of it, or its head on the features of a frozen backbone."""

import contextlib
import functools
import io
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jaxtyping import Array, Float

from cbnc_jax.batch.progress import progress_bar
from cbnc_jax.features.devices import BatchProgram, batch_size_for, local_devices
from cbnc_jax.sketch.network import SketchNetwork
from cbnc_jax.sketch.samples import Example
from cbnc_jax.store.files import fingerprint, write_atomically
from train.loop import Scalars, Trainer
from train.pipeline import tf_batches
from train.sampling import threaded_batches
from train.sketch_batches import CHUNK, training_batches, view_chunk
from train.sketch_settings import SketchTraining


def class_loss(model: Any, batch: tuple[Array, Array], key: jax.Array) -> tuple[Array, Scalars]:
    inputs, labels = batch
    logits = model(inputs)
    loss = optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()
    return loss, {"accuracy": jnp.mean(logits.argmax(1) == labels)}


def fine_tune(
    network: SketchNetwork, examples: Sequence[Example], config: SketchTraining, run: Path, inputs: Any
) -> SketchNetwork:
    network.train()
    steps = math.ceil(config.epochs * len(examples) / config.loop.batch_size)
    trainer = Trainer(network, class_loss, config.loop, steps, run, inputs)
    with contextlib.closing(tf_batches(training_batches(examples, config), range(trainer.step, steps))) as batches:
        trainer.run(batches)
    return trainer.model


def fit_head(
    network: SketchNetwork, examples: Sequence[Example], config: SketchTraining, run: Path, inputs: Any
) -> SketchNetwork:
    """Each view passes through the backbone once, and is kept on disk, however many epochs follow."""
    assert config.frozen_views is not None
    devices = local_devices()
    program = BatchProgram(SketchNetwork.features, network, devices, batch_size_for(devices))
    folder = run / "features" / fingerprint([inputs, config.loop.seed])[:12]
    views = [_view_features(program, examples, config, view, folder) for view in range(config.frozen_views)]
    mean = np.mean([view.mean(0, np.float32) for view in views], 0)
    spread = np.mean([np.std(view - mean) for view in views], dtype=np.float32)

    def row(index: int, rng: np.random.Generator) -> tuple[np.ndarray, np.int32]:
        view, photo = divmod(index, len(examples))
        return (views[view][photo] - mean) / spread, np.int32(examples[photo].label)

    count = len(views) * len(examples)
    steps = math.ceil(config.epochs * count / config.loop.batch_size)
    network.head.kernel[...] *= 0  # No gradient would ever undo a random start in directions that photos lack.
    trainer = Trainer(network.head, class_loss, config.loop, steps, run, [inputs, len(views)])
    trainer.run(threaded_batches(row, count, config.loop, range(trainer.step, steps)))
    # The head takes over the centring and scaling of its inputs.
    network.head = head = trainer.model
    head.kernel = nnx.Param(head.kernel[...] / spread)
    head.bias = nnx.Param(np.asarray(head.bias) - mean @ np.asarray(head.kernel))
    return network


def _view_features(
    program: BatchProgram, examples: Sequence[Example], config: SketchTraining, view: int, folder: Path
) -> Float[np.ndarray, "photos d"]:
    file = folder / f"view-{view}.npy"
    with contextlib.suppress(FileNotFoundError, ValueError, EOFError):  # Never written, or cut short by a power cut.
        return np.load(file, mmap_mode="r")
    images = functools.partial(view_chunk, examples, config, view)
    rows = (image for batch in tf_batches(images, range(math.ceil(len(examples) / CHUNK))) for image in batch)
    features = []
    with progress_bar(f"Features of view {view + 1} of {config.frozen_views}", len(examples)) as advance:
        for row in program.stream(rows):
            features.append(row)
            advance()
    stream = io.BytesIO()
    np.save(stream, stacked := np.stack(features).astype(np.float16))
    write_atomically(file, stream.getvalue())
    return stacked
