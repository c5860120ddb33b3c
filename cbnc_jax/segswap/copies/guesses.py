"""From look-alike keypoints to guesses of where a part of one image lies in another."""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Complex, Float
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from cbnc_jax.segswap.copies.index import Matches

_REACH, _TURN = 64, 0.5  # Matches that support each other: pixels apart, and radians or log scale.
_MOST_ZOOM = 6
_AFFINE_FROM, PROJECTIVE_FROM = 8, 24  # Matches.
_PIECES = 6
_LEAST_WEIGHT, _CLEAR = 0.05, 0.2


class Guess(NamedTuple):
    """`matrix` takes pixels to those of `image`, and is surest near `places`."""

    image: int
    matrix: Float[np.ndarray, "3 3"]
    places: Float[np.ndarray, "n 2"]


def guesses(matches: Matches, count: int) -> Iterator[Guess]:
    """From the `count` heaviest bundles of matches that move together. One match can be enough."""
    matches = matches.only(np.abs(np.log(np.abs(matches.turn))) < np.log(_MOST_ZOOM))
    yield from _of_whole_views(matches.only(matches.weight > _CLEAR))
    bundles = _bundles(matches)
    # A keypoint with two angles, or with two neighbours there, counts once.
    order = np.argsort(-matches.weight, kind="stable")
    distinct = order[np.unique(bundles[order] * 2**20 + _pixel(matches.here[order]), return_index=True)[1]]
    distinct = distinct[np.unique(bundles[distinct] * 2**20 + _pixel(matches.there[distinct]), return_index=True)[1]]
    matches, bundles = matches.only(distinct), bundles[distinct]
    for bundle in np.argsort(-np.bincount(bundles, matches.weight + _LEAST_WEIGHT), kind="stable")[:count]:
        if (members := bundles == bundle).any():
            yield from _fitted(matches.only(members))


def _of_whole_views(matches: Matches) -> Iterator[Guess]:
    """One homography for many clear matches. Under a steep slant they turn too differently to form a bundle."""
    views = 2 * matches.image + matches.is_mirrored
    for view in np.flatnonzero(np.bincount(views) >= PROJECTIVE_FROM):
        here, there = _xy(matches.here[views == view]), _xy(matches.there[views == view])
        matrix, fits = cv2.findHomography(here, there, cv2.RANSAC, 3)
        if matrix is not None and fits.sum() >= PROJECTIVE_FROM / 2:
            yield Guess(int(view // 2), matrix, here[fits.ravel() > 0])


def _bundles(matches: Matches) -> np.ndarray:
    """A label for each match. Two are joined if each predicts the other."""
    image, is_mirrored, here, there, turn, _ = matches
    size, heading = np.log(np.abs(turn)), turn / np.abs(turn)
    apart = 2.0 * (2 * image + is_mirrored)
    keys = np.column_stack([apart, _xy(here) / _REACH, _xy(heading) / _TURN, size / _TURN])
    one, other = KDTree(keys, balanced_tree=False).query_pairs(1, output_type="ndarray").T
    step = here[other] - here[one]
    expected = np.where(is_mirrored[one], step.conj(), step) * (turn[one] + turn[other]) / 2
    agree = np.abs(there[other] - there[one] - expected) < 1.5 + 0.2 * np.abs(expected)
    links = sparse.coo_array((np.ones(agree.sum(), bool), (one[agree], other[agree])), (len(keys),) * 2)
    return connected_components(links, directed=False)[1].astype(np.int64)


def _fitted(bundle: Matches) -> Iterator[Guess]:
    """A bent copy takes several pieces."""
    for _ in range(_PIECES):
        matrix = _transform(bundle)
        here, there = _xy(bundle.here), _xy(bundle.there)
        fits = np.linalg.norm(cv2.perspectiveTransform(here[None], matrix)[0] - there, axis=1) < 4
        if fits.any():
            yield Guess(int(bundle.image[0]), matrix, here[fits])
        if not fits.any() or (~fits).sum() < _AFFINE_FROM:
            return
        bundle = bundle.only(~fits)


def _transform(bundle: Matches) -> Float[np.ndarray, "3 3"]:
    """With as many degrees of freedom as the matches can settle."""
    here, there, count = _xy(bundle.here), _xy(bundle.there), len(bundle.here)
    if (
        count >= PROJECTIVE_FROM
        and (found := cv2.findHomography(here, there, cv2.RANSAC, 3, maxIters=300)[0]) is not None
    ):
        return found
    if count >= _AFFINE_FROM and (found := cv2.estimateAffine2D(here, there, maxIters=100)[0]) is not None:
        return np.vstack([found, (0, 0, 1)])
    flip = -1 if bundle.is_mirrored[0] else 1
    source = here @ (1, flip * 1j)
    steps, trust = source - source.mean(), 50 * count  # Keypoints' own angles count as much as places 7 pixels out.
    turn = (np.vdot(steps, bundle.there) + trust * bundle.turn.mean()) / (np.vdot(steps, steps) + trust)
    shift = bundle.there.mean() - turn * source.mean()
    return np.vstack([_xy(np.array([turn, flip * 1j * turn, shift])).T, (0, 0, 1)])


def _xy(numbers: Complex[np.ndarray, " n"]) -> Float[np.ndarray, "n 2"]:
    return np.column_stack([numbers.real, numbers.imag]).astype(float)


def _pixel(places: Complex[np.ndarray, " n"]) -> np.ndarray:
    return (_xy(places) // 2 @ (1, 1024)).astype(np.int64)
