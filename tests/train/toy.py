"""A small training, which also runs as a script: toy.py OUT UNTIL [COORDINATOR PROCESS]."""

import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from cbnc_jax.models.resnet import NormedConv
from train.batches import threaded_batches
from train.loop import Trainer
from train.settings import LoopConfig

CONFIG, STEPS = LoopConfig(batch_size=8, learning_rate=0.05, schedule="cosine", save_every=5), 30


class Toy(nnx.Module):
    def __init__(self):
        rngs = nnx.Rngs(0)
        self.frozen, self.body = nnx.Linear(2, 2, rngs=rngs), NormedConv(2, 4, 3, 1, jnp.float32, rngs)
        self.head = nnx.Linear(4, 1, param_dtype=jnp.bfloat16, rngs=rngs)
        self.train()


def loss(model, batch, key):
    x, y = batch
    predicted = model.head(model.body(model.frozen(x + 0.01 * jax.random.normal(key, x.shape))))
    return jnp.square(predicted[..., 0] - y).mean(), {}


def draw(index, rng):
    x = rng.normal(size=(4, 4, 2)).astype(np.float32)
    return x, x[..., 0] + 0.01 * index


def trainer(out, inputs=None):
    return Trainer(Toy(), loss, CONFIG, STEPS, Path(out), inputs, nnx.Not(nnx.PathContains("frozen")))


def batches(start):
    return threaded_batches(draw, 20, CONFIG, range(start, STEPS))


def weights(model):
    return np.concatenate([np.ravel(leaf).astype(np.float32) for leaf in jax.tree.leaves(model)])


if __name__ == "__main__":
    if sys.argv[3:]:
        jax.distributed.initialize(sys.argv[3], 2, int(sys.argv[4]), coordinator_bind_address=sys.argv[3])
    run = trainer(sys.argv[1])
    run.run(batches(run.step), int(sys.argv[2]))
    print(jax.device_count(), weights(run.model).sum())
