"""Recall and average precision of ranked lists, in which each entry is right or wrong."""

from collections.abc import Sequence

import numpy as np


def recalls(rankings: Sequence[Sequence[bool]]) -> dict[str, float]:
    """The percentage of lists with a right entry among their first 1, 5 and 10."""
    return {f"recall@{k}": 100 * float(np.mean([any(ranking[:k]) for ranking in rankings])) for k in (1, 5, 10)}


def average_precision(ranking: Sequence[bool], relevant: int) -> float:
    """A percentage. Those of the `relevant` entries that the list lacks count as never found."""
    ranks = 1 + np.flatnonzero(ranking)
    return 100 * float(np.sum(np.arange(1, len(ranks) + 1) / ranks)) / max(relevant, 1)
