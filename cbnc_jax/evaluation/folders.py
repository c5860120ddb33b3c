"""Scores a folder of predictions against a folder of true masks."""

import logging
from pathlib import Path

import cv2

from cbnc_jax.evaluation.layouts import pair_masks
from cbnc_jax.evaluation.metrics import ImageScores, score_image
from cbnc_jax.features.streams import parallel_map, usable_cores
from cbnc_jax.io.masks import read_binary_mask, read_grey_mask

log = logging.getLogger(__name__)


def score_folders(masks: Path, truth: Path) -> dict[str, list[ImageScores]]:
    """The scores of every image, by class. `summarise` reduces them."""
    resized = []

    def score(pair: tuple[Path, Path]) -> ImageScores:
        predicted, true = read_grey_mask(pair[0]), read_binary_mask(pair[1])
        if predicted.shape != true.shape:
            resized.append(pair[0])
            predicted = cv2.resize(predicted, true.shape[::-1])
        return score_image(predicted, true)

    classes = {
        name: list(parallel_map(score, pairs, usable_cores())) for name, pairs in pair_masks(masks, truth).items()
    }
    if resized:
        log.warning("Resized %d predictions, such as %s, to the size of their true masks.", len(resized), min(resized))
    return classes
