"""SegSwap's second stage: rounds of training on the unrelated pairs that fool the matcher most."""

import itertools
import logging
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from cbnc_jax.batch.progress import progress_bar
from cbnc_jax.features.streams import parallel_map, usable_cores
from cbnc_jax.segswap.matcher import Cells
from train.loop import Trainer
from train.sampling import threaded_batches
from train.segswap_loss import Batch
from train.segswap_pairs import Pairs
from train.segswap_scores import predict_masks
from train.segswap_settings import SegSwapTraining

log = logging.getLogger("cbnc_jax.train")

_DRAWS = 5


class Pool(NamedTuple):
    scenes: frozenset[int]
    images: list[Cells]
    pairs: Int[np.ndarray, "n 2"]
    hardness: Float[np.ndarray, " n"]


def train_on_hard_negatives(trainer: Trainer, pairs: Pairs, config: SegSwapTraining) -> None:
    """A round depends on the step and the weights that it starts from, so the trainer must save between rounds only."""
    mining = config.mining
    while trainer.step < config.steps:
        rng = np.random.default_rng([config.loop.seed, 4, trainer.step])
        pools = (_draw_pool(trainer, pairs, mining.pool, rng) for _ in range(_DRAWS))
        pool = next((pool for pool in pools if np.sum(pool.hardness > mining.hard_above) > mining.fewest), None)
        if pool is None:
            log.info("Stopped at step %d: %d pools in a row held too few hard pairs.", trainer.step, _DRAWS)
            return
        _train_round(trainer, pairs, pool, config)


def _train_round(trainer: Trainer, pairs: Pairs, pool: Pool, config: SegSwapTraining) -> None:
    mining = config.mining
    others = [index for index in range(config.pairs.count) if index // config.pairs.uses not in pool.scenes]
    chances = np.cumsum(pool.hardness * (pool.hardness > mining.drawn_above))

    def row(index: int, rng: np.random.Generator) -> Batch:
        first, second = pool.pairs[np.searchsorted(chances, rng.random() * chances[-1], "right")]
        return Batch(pairs[others[index]], (pool.images[first], pool.images[second]))

    until = min(config.steps, trainer.step + min(mining.steps, int(np.sum(pool.hardness > mining.hard_above))))
    trainer.run(threaded_batches(row, len(others), config.loop, range(trainer.step, until)), until)


def _draw_pool(trainer: Trainer, pairs: Pairs, size: int, rng: np.random.Generator) -> Pool:
    scenes = rng.choice(pairs.config.count // pairs.config.uses, size, replace=False)
    drawn = list(parallel_map(pairs.__getitem__, scenes * pairs.config.uses, usable_cores()))
    images = [pair.b if pasted else pair.a for pair, pasted in zip(drawn, rng.random(size) < 0.5, strict=True)]
    unrelated = [
        (i, j) for i, j in itertools.combinations(range(size), 2) if not {*drawn[i].photos} & {*drawn[j].photos}
    ]
    hardness = []
    with progress_bar("Mining", len(unrelated)) as advance:
        for masks in predict_masks(trainer.model, ((images[i], images[j]) for i, j in unrelated)):
            hardness.append(masks[0].mean() + masks[1].mean())
            advance()
    return Pool(frozenset(scenes.tolist()), images, np.array(unrelated), np.array(hardness))
