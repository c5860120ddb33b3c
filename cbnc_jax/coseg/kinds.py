"""Which photos of a heap show the same kind of object, with no count given."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

from cbnc_jax.imports import LATE_IMPORT

Gists = Float[np.ndarray, "n d"]  # See `Attention`.
Kinds = Int[np.ndarray, "n"]  # From 1, and 0 for a photo that fits none.

_SAMPLE = 3000  # All pairs of so many are compared. The others join the nearest kind, so time grows linearly.
_CLOSE = 0.6  # The mean cosine between photos that are surely of one kind.
_SAME = 0.5  # The cosine between the centres of two sets of photos that are of one kind.
_FEWEST = 3
_FITS = 0.25  # The least cosine between a photo and its kind's centre.
_APART, _SHARE = 0.15, 0.2  # Kinds that are clearly two: the cosine of their centres, and the share that each has.


def find_kinds(gists: Gists) -> Kinds:
    """The commonest first. Photos that fit no kind of one sample are sampled again, for the rarer kinds."""
    centres, kinds = gists[:0], np.zeros(len(gists), int)
    left = np.random.default_rng(0).permutation(len(gists))
    while len(left) >= _FEWEST:
        found = _centres(gists[np.sort(left[:_SAMPLE])])
        centres = np.concatenate([centres, found[(found @ centres.T).max(1, initial=0) < _SAME]])
        cosines = np.column_stack([np.full(len(gists), _FITS, np.float32), gists @ centres.T])
        kinds, unseen = cosines.argmax(1), left[_SAMPLE:]
        left = unseen[cosines[unseen].max(1) < _SAME]
    sizes = np.bincount(kinds, minlength=1)[1:]
    return np.r_[0, (1 + np.argsort(np.argsort(-sizes, kind="stable"))) * (sizes >= _FEWEST)][kinds]


def continued(earlier: Kinds, found: Kinds, highest: int) -> Kinds:
    """A photo keeps its `earlier` kind. The others join that of most photos `found` with them, or start a new one."""
    numbers = np.zeros(found.max(initial=0) + 1, int)
    for kind in range(1, len(numbers)):
        votes = np.bincount(earlier[found == kind], minlength=2)
        is_new = votes[0] >= _FEWEST and votes[1:].sum() < _FEWEST
        numbers[kind] = max(highest, numbers.max()) + 1 if is_new else (1 + votes[1:].argmax()) * votes[1:].any()
    return np.where(earlier > 0, earlier, numbers[found])


def is_mixed(gists: Sequence[Float[np.ndarray, "d"]]) -> bool:
    """Whether a group clearly holds several kinds."""
    every, fewest = np.array(gists), max(_FEWEST, _SHARE * len(gists))
    if ((every @ every.T) < _APART).sum() < fewest**2:  # Most groups end here, before SciPy is imported.
        return False
    kinds = find_kinds(every)
    large = [kind for kind in range(1, kinds.max() + 1) if (kinds == kind).sum() >= fewest]
    centres = _unit(np.array([every[kinds == kind].mean(0) for kind in large]).reshape(-1, every.shape[1]))
    return bool((centres @ centres.T).min(initial=1) < _APART)


def _centres(gists: Gists) -> Gists:
    """Photos that are close are linked first. Sets are then joined by their centres, which noise moves less."""
    with LATE_IMPORT:
        from scipy.cluster import hierarchy
        from scipy.spatial import distance

    distances = distance.squareform((1 - gists @ gists.T).clip(0), checks=False)
    sets = hierarchy.fcluster(hierarchy.linkage(distances, "average"), 1 - _CLOSE, "distance") - 1
    sizes, sums = np.bincount(sets).astype(float), np.zeros((sets.max() + 1, gists.shape[1]), np.float32)
    np.add.at(sums, sets, gists)
    products = sums @ sums.T

    def lengths() -> Float[np.ndarray, "k"]:
        """Of the sums, without each photo's product with itself, which is mostly noise. Few photos say little."""
        return sizes * np.sqrt(np.maximum(products.diagonal() - sizes + 2 * _CLOSE, 0.1) / (sizes * (sizes - 1) + 2))

    def cosines(one: int) -> Float[np.ndarray, "k"]:
        is_other = (sizes > 0) & (np.arange(len(sizes)) != one)
        return np.where(is_other, products[one] / ((scale := lengths())[one] * scale + 1e-9), -1)

    table = np.array([cosines(one) for one in range(len(sizes))], np.float32)
    highest = table.max(1)  # Of each row, so that a step need not search the whole table.
    while highest[one := int(highest.argmax())] >= _SAME:
        other = int(table[one].argmax())
        stale = [one, other, *np.flatnonzero((sizes > 0) & (table[:, [one, other]].max(1) == highest))]
        for totals in (sums, sizes, products, products.T):
            totals[one] += totals[other]
        sizes[other] = 0
        table[other] = table[:, other] = -1
        table[one] = table[:, one] = cosines(one)
        highest = np.maximum(highest, table[one])
        highest[stale] = table[stale].max(1)
    return _unit(sums[sizes >= _FEWEST])


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-9)
