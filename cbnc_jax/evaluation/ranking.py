"""Scores of rankings: accuracy and confusions of classes, and recall and average precision of search results."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int


class Accuracy(NamedTuple):
    """Percentages. The balanced ones are means over the classes that occur."""

    top1: float
    top5: float
    balanced_top1: float
    balanced_top5: float


class Confusion(NamedTuple):
    truth: str
    taken_for: str
    times: int


def accuracy(logits: Float[np.ndarray, "n classes"], labels: Int[np.ndarray, " n"], subset: bool = False) -> Accuracy:
    """`subset` ranks only the classes that occur. Ties, and rows of NaN, count against the true class."""
    present, groups, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    true = logits[np.arange(len(labels)), labels][:, None]
    ranks = np.where(np.isnan(true[:, 0]), np.inf, ((logits[:, present] if subset else logits) >= true).sum(1))
    hits = [100.0 * (ranks <= k) for k in (1, 5)]
    return Accuracy(*(float(h.mean()) for h in hits), *(float(np.mean(np.bincount(groups, h) / sizes)) for h in hits))


def calibration_error(logits: Float[np.ndarray, "n classes"], labels: Int[np.ndarray, " n"], bins: int = 15) -> float:
    """The mean gap between the best class's probability and how often it is right, in even bins. NaN is left out."""
    read = ~np.isnan(logits[:, 0])
    confidence = 1 / np.exp(logits[read] - logits[read].max(1, keepdims=True)).sum(1)
    gaps = np.bincount(np.ceil(bins * confidence).astype(int), confidence - (logits[read].argmax(1) == labels[read]))
    return float(np.abs(gaps).sum() / max(read.sum(), 1))


def most_confused(
    logits: Float[np.ndarray, "n classes"], labels: Int[np.ndarray, " n"], classes: Sequence[str], count: int = 10
) -> list[Confusion]:
    read = ~np.isnan(logits[:, 0])
    errors = collections.Counter((a, b) for a, b in zip(labels[read], logits[read].argmax(1), strict=True) if a != b)
    return [Confusion(classes[a], classes[b], times) for (a, b), times in errors.most_common(count)]


def recalls(rankings: Sequence[Sequence[bool]]) -> dict[str, float]:
    """The percentage of lists with a right entry among their first 1, 5 and 10."""
    return {f"recall@{k}": 100 * float(np.mean([any(ranking[:k]) for ranking in rankings])) for k in (1, 5, 10)}


def average_precision(ranking: Sequence[bool], relevant: int) -> float:
    """A percentage. Those of the `relevant` entries that the list lacks count as never found."""
    ranks = 1 + np.flatnonzero(ranking)
    return 100 * float(np.sum(np.arange(1, len(ranks) + 1) / ranks)) / max(relevant, 1)
