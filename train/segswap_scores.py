"""Tests a matcher's masks on synthetic pairs."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

import jax
import numpy as np
from jaxtyping import Array

from cbnc_jax.evaluation.overlap import iou
from cbnc_jax.features.devices import BatchProgram, batch_size_for, local_devices
from cbnc_jax.segswap.checkpoints import Network
from cbnc_jax.segswap.matcher import Cells
from train.segswap_pairs import Pair


def predict_masks(network: Network, pairs: Iterable[tuple[Cells, Cells]]) -> Iterator[list[np.ndarray]]:
    devices = local_devices()
    return BatchProgram(_masks, network, devices, batch_size_for(devices)).stream(pairs)


def score_masks(network: Network, pairs: Sequence[Pair]) -> dict[str, float]:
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
