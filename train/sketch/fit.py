"""Two ways to train the classifier: all of it, or its head on the features of a frozen backbone."""

import contextlib
import functools
import itertools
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

from cbnc_jax.runtime.programs import Program, local_devices
from cbnc_jax.runtime.runner import stream
from cbnc_jax.sketch.classifier import SketchNetwork, batched_for
from cbnc_jax.sketch.views import Example
from cbnc_jax.store.cache import Cache
from cbnc_jax.store.files import fingerprint
from train.batches import tf_batches, threaded_batches
from train.loop import Scalars, Trainer
from train.sketch.batches import CHUNK, training_batches, view_chunk
from train.sketch.discriminant import discriminant
from train.sketch.settings import SketchTraining


def class_loss(model: Any, batch: tuple[Array, Array], key: jax.Array) -> tuple[Array, Scalars]:
    inputs, labels = batch
    logits = model(inputs)
    loss = optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()
    return loss, {"accuracy": jnp.mean(logits.argmax(1) == labels)}


def fine_tune(
    network: SketchNetwork, examples: Sequence[Example], config: SketchTraining, run: Path, inputs: Any
) -> SketchNetwork:
    network.train()
    steps = config.steps(len(examples))
    trainer = Trainer(network, class_loss, config.loop, steps, run, inputs)
    with contextlib.closing(tf_batches(training_batches(examples, config), range(trainer.step, steps))) as batches:
        trainer.run(batches)
    return trainer.model


def fit_head(
    network: SketchNetwork, examples: Sequence[Example], config: SketchTraining, run: Path, inputs: Any
) -> SketchNetwork:
    """Each view passes through the backbone once, and is kept on disk, however many epochs follow."""
    assert config.frozen_views is not None
    program = Program(SketchNetwork.features, network, batched_for(config.network, local_devices()))
    cache = Cache(run / "features" / fingerprint([inputs, config.loop.seed])[:12])
    views = [_view_features(program, examples, config, view, cache) for view in range(config.frozen_views)]
    if config.head == "discriminant":
        kinds = zip(views, itertools.cycle(config.sample.inputs))
        like_sketches = [view for view, kind in kinds if kind == "rbte"] or views
        centre = np.mean([view.mean(0, np.float64) for view in like_sketches], 0)
        labels = np.array([example.label for example in examples])
        kernel, bias = discriminant(views, labels, network.head.out_features, centre)
        network.head.kernel, network.head.bias = nnx.Param(jnp.asarray(kernel)), nnx.Param(jnp.asarray(bias))
        return network
    mean = np.mean([view.mean(0, np.float32) for view in views], 0)
    spread = np.mean([np.std(view - mean) for view in views], dtype=np.float32)

    def row(index: int, rng: np.random.Generator) -> tuple[np.ndarray, np.int32]:
        view, photo = divmod(index, len(examples))
        return (views[view][photo] - mean) / spread, np.int32(examples[photo].label)

    count = len(views) * len(examples)
    steps = config.steps(count)
    network.head.kernel[...] *= 0  # No gradient would ever undo a random start in directions that photos lack.
    trainer = Trainer(network.head, class_loss, config.loop, steps, run, [inputs, len(views)])
    trainer.run(threaded_batches(row, count, config.loop, range(trainer.step, steps)))
    # The head takes over the centring and scaling of its inputs.
    network.head = head = trainer.model
    head.kernel = nnx.Param(head.kernel[...] / spread)
    head.bias = nnx.Param(np.asarray(head.bias) - mean @ np.asarray(head.kernel))
    return network


def _view_features(
    program: Program, examples: Sequence[Example], config: SketchTraining, view: int, cache: Cache
) -> Float[np.ndarray, "photos d"]:
    if (arrays := cache.get(f"view-{view}")) is None:
        images = functools.partial(view_chunk, examples, config, view)
        rows = (image for batch in tf_batches(images, range(math.ceil(len(examples) / CHUNK))) for image in batch)
        label = f"Features of view {view + 1} of {config.frozen_views}"
        arrays = {"features": np.array([*stream(rows, program.stage, label=label, total=len(examples))], np.float16)}
        cache.put(f"view-{view}", arrays)
    return arrays["features"]
