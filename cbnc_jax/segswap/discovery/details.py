"""What a discovery finds, by either method."""

import collections
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from cbnc_jax.io.pixels import Mask, Pixels

ImagePair = tuple[int, int]


class Detail(NamedTuple):
    """`outline` takes the number and the pixels of one of `images`, and gives the detail's mask there, at any size."""

    energy: float
    matches: int
    images: list[int]
    outline: Callable[[int, Pixels], Mask]


class Discovery(NamedTuple):
    """The surest details first. `key` changes if anything that was found could."""

    details: list[Detail]
    duplicates: list[list[int]]
    key: str


def duplicate_groups(shares: Mapping[ImagePair, float], count: int, above: float) -> list[list[int]]:
    """From the share of each pair's first image that the second repeats. The most typical of a group comes first."""
    links = sparse.dok_array((count, count))
    for (i, j), share in shares.items():
        if min(share, shares[j, i]) > above:
            links[i, j] = share
    groups: dict[int, list[int]] = collections.defaultdict(list)
    labels = connected_components(links, directed=False)[1]
    for image in np.argsort(-links.sum(1), kind="stable").tolist():
        groups[labels[image]].append(image)
    return [group for group in groups.values() if len(group) > 1]
