"""A matcher's masks on synthetic pairs: scored, and in the second stage mined for unrelated pairs that fool it."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.experimental import multihost_utils
from jaxtyping import Array, Float, Int

from cbnc_jax.errors import log
from cbnc_jax.evaluation.metrics import iou
from cbnc_jax.features.descriptors import PatchFeatures
from cbnc_jax.runtime.programs import Program, local_devices
from cbnc_jax.runtime.runner import on_host, stream
from cbnc_jax.segswap.matching.checkpoints import Network
from train.batches import threaded_batches
from train.loop import Trainer
from train.segswap.loss import PairBatch
from train.segswap.pairs import Pairs, TrainingPair
from train.segswap.settings import SegSwapTraining

_DRAWS = 5


def predict_masks(
    network: Network, pairs: Iterable[tuple[PatchFeatures, PatchFeatures]], **progress: Any
) -> Iterator[list[np.ndarray]]:
    return stream(pairs, Program(_masks, network, local_devices()).stage, **progress)


def score_masks(network: Network, pairs: Sequence[TrainingPair]) -> dict[str, float]:
    """The mean IoU on true pairs, and the mean mask where each image is paired with the next one's partner."""
    wrong = [(one.a, other.b) for one, other in itertools.pairwise(pairs) if one.photos[0] not in other.photos]
    masks = list(predict_masks(network, [(pair.a, pair.b) for pair in pairs] + wrong))
    overlaps = [
        iou(mask > 0.5, truth.mask > 0.5)
        for pair, both in zip(pairs, masks, strict=False)
        for mask, truth in zip(both, (pair.truth_a, pair.truth_b), strict=True)
    ]
    scores = {"mask IoU": float(np.mean(overlaps))}
    return scores | ({"mean mask of mismatched pairs": float(np.mean(masks[len(pairs) :]))} if wrong else {})


def _masks(network: Network, batch: tuple[Array, Array]) -> list[Array]:
    return [flow.mask for flow in jax.vmap(network)(*batch)]


class Pool(NamedTuple):
    scenes: frozenset[int]
    images: list[PatchFeatures]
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

    def row(index: int, rng: np.random.Generator) -> PairBatch:
        first, second = pool.pairs[np.searchsorted(chances, rng.random() * chances[-1], "right")]
        return PairBatch(pairs[others[index]], (pool.images[first], pool.images[second]))

    until = min(config.steps, trainer.step + min(mining.steps, int(np.sum(pool.hardness > mining.hard_above))))
    trainer.run(threaded_batches(row, len(others), config.loop, range(trainer.step, until)), until)


def _draw_pool(trainer: Trainer, pairs: Pairs, size: int, rng: np.random.Generator) -> Pool:
    scenes = rng.choice(pairs.config.count // pairs.config.uses, size, replace=False)
    drawn = list(stream(scenes * pairs.config.uses, on_host(pairs.__getitem__)))
    images = [pair.b if pasted else pair.a for pair, pasted in zip(drawn, rng.random(size) < 0.5, strict=True)]
    unrelated = [
        (i, j) for i, j in itertools.combinations(range(size), 2) if not {*drawn[i].photos} & {*drawn[j].photos}
    ]
    tried = ((images[i], images[j]) for i, j in unrelated)
    masks = predict_masks(trainer.model, tried, label="Mining", total=len(unrelated))
    # Devices round differently, and all processes must agree on the pool and on the length of the round.
    hardness = multihost_utils.broadcast_one_to_all(np.array([a.mean() + b.mean() for a, b in masks]))
    return Pool(frozenset(scenes.tolist()), images, np.array(unrelated), np.array(hardness))
