"""Co-segmentation chooses the object, and SAM draws it: first which objects the mask holds, then each one's outline."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import cv2
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from cbnc_jax.coseg.instances import SIDE, Looks, by_size, innermost, mean_look, split_instances
from cbnc_jax.coseg.segment import Result
from cbnc_jax.features.settings import Precision
from cbnc_jax.io.marks import Point
from cbnc_jax.io.masks import Labels
from cbnc_jax.io.pixels import Mask, Pixels, at_most, resize
from cbnc_jax.models import hub
from cbnc_jax.models.sam import Role, Sam
from cbnc_jax.models.sam_weights import load_sam
from cbnc_jax.refine.refiner import snap_to_edges
from cbnc_jax.refine.tidy import speckles
from cbnc_jax.runtime.programs import Devices, Program
from cbnc_jax.settings import require_multiple

Prompt = Sequence[tuple[float, float, Role]]  # In pixels of the mask.
Logits = Float[np.ndarray, "H W"]
Ask = Callable[[Prompt], tuple[list[Logits], Float[np.ndarray, "4"]]]  # Masks at the mask's size, and their scores.

_POINTS = 8  # The length of every prompt, so that one program serves all.
_MOST_PROMPTS = 64
_CLEAR, _SAFE = 0.6, 0.85  # SAM's scores from which a drawing is an object, and from which it joins several.
_INSIDE = 0.55  # The share of an object that lies in the mask.
_DOUBT = 0.1  # A larger reading of a click is preferred unless its score is lower by more.
_CRUMB = 0.05  # What is thinner than this, against the thickest part, is left over and no object.
_ALIKE, _SMALLER = 0.6, 0.1  # The least cosine between pieces of one kind, and the least ratio of their areas.
_MOST = 0.4  # The share of a mask that such pieces have, if it is several objects.
_SPECK = 0.04  # The least area of a piece, against that of the usual one.
_SAME = 0.5  # The IoU with an object from which a drawing is of that object.
_SCORE = 0.5  # The weight of SAM's score beside that IoU.
_OWN = 0.5  # The logit that the mask adds to SAM's, or takes from it. It settles what SAM would leave speckled.
_TINY, _GROWTH = 2.0, 5.0  # An object of fewer patches may be a fragment of one that is so many times as large.
_SURE = 8.0


class Drawer:
    """SAM on its devices. A prompt depends on the answer to the last, so photos go one at a time."""

    def __init__(self, model: str, size: int, precision: Precision, devices: Devices) -> None:
        require_multiple(size, 32, model)
        files = hub.locate(model)
        with devices.default():
            sam = load_sam(files, jnp.dtype(precision))
        self.digest, self._size, first = files.sha256, size, Devices(devices.all[:1], 1)
        self._embed = Program(lambda sam, pixels: sam.embed(pixels / 255), sam, first)
        self._decode = Program(lambda sam, batch: jax.vmap(functools.partial(Sam.decode, sam))(*batch), sam, first)
        self._embedded = functools.lru_cache(4)(self._embedding)  # Clicks come for one photo after another.

    def draw(self, pixels: Pixels, result: Result) -> Result:
        """With SAM's outlines and objects. A mask that the user gave keeps its outline."""
        if result.status != "ok" or result.looks is None:
            return result
        small, marks = at_most(pixels, SIDE), result.marks
        soft, ask = cv2.resize(result.refined, small.shape[1::-1]), self.asking(pixels, small.shape[:2])
        objects = objects_in(split_instances(soft > 0.5, small, result.looks), result.looks, ask)
        if (marks and marks.is_whole) or not objects.any():
            return dataclasses.replace(result, objects=objects)
        points = [mark for mark in marks.marks if isinstance(mark, Point)] if marks else []
        clicks = [(*p.pixel(result.shape, soft.shape)[::-1], Role(p.keep)) for p in points]
        logits, objects = outlined(objects, soft, ask, soft.size / result.coarse.size, clicks)
        drawn = 0.5 + 0.5 * np.tanh(logits / 2)
        drawn = snap_to_edges(drawn, pixels) if result.shape[0] * result.shape[1] > 16 * drawn.size else drawn
        result = dataclasses.replace(result, refined=drawn, objects=objects)
        return result.obeying(marks) if marks else result

    def asking(self, pixels: Pixels, shape: tuple[int, ...]) -> Ask:
        """For prompts and masks of that shape."""
        embedding = self._embedded(resize(pixels, (self._size,) * 2).tobytes())

        @functools.lru_cache(4)  # An object's innermost point is clicked more than once.
        def ask(*prompt: tuple[float, float, Role]) -> tuple[list[Logits], Float[np.ndarray, "4"]]:
            ended = [*prompt[1 - _POINTS :], (0, 0, Role.BLANK), *[(0, 0, Role.PADDING)] * _POINTS][:_POINTS]
            points = np.array([((x + 0.5) / shape[1], (y + 0.5) / shape[0]) for x, y, _ in ended], np.float32)
            ((logits, scores),) = self._decode([(embedding, points, np.array([role for *_, role in ended], np.int32))])
            return [cv2.resize(each, shape[::-1]) for each in logits], scores

        return lambda prompt: ask(*prompt)

    def _embedding(self, square: bytes) -> Any:
        return self._embed.on_device([np.frombuffer(square, np.uint8).reshape(self._size, self._size, 3)])[0]


def objects_in(guessed: Labels, looks: Looks, ask: Ask) -> Labels:
    """Joins the `guessed` objects that SAM finds to be one, and cuts up those that are several which look alike."""
    labels, count = guessed.astype(np.int32), int(guessed.max())
    for number in range(1, min(count, _MOST_PROMPTS) + 1):
        if not (mask := labels == number).any():
            continue
        logits, scores = ask([(*innermost(mask)[0], Role.KEEP)])
        drawing, areas = logits[1 + scores[1:].argmax()] > 0, np.bincount(labels.ravel())
        covered = 1 + np.flatnonzero((np.bincount(labels[drawing], minlength=len(areas)) > 0.7 * areas)[1:])
        whole = np.isin(labels, covered)
        if len(covered) > 1 and number in covered and scores[1:].max() > _SAFE and _iou(whole, drawing) > _SAME:
            labels[whole] = number
        elif things := _several(mask, _pieces(mask, ask), looks):
            parts = cv2.connectedComponents(mask.view(np.uint8))[1]
            labels[np.isin(parts, parts[np.any(things, 0)])] = 0  # A part with no piece in it stays as it was.
            for thing in things:
                labels[thing] = count = count + 1
    return by_size(labels)


def _several(mask: Mask, pieces: list[Mask], looks: Looks) -> list[Mask]:
    """The pieces as objects if most of the mask is in those that are like another, and otherwise none."""
    if len(pieces) < 2:
        return []
    each, areas = np.array([mean_look(piece, looks) for piece in pieces]), np.sum(pieces, (1, 2))
    ratios = np.minimum.outer(areas, areas) / np.maximum.outer(areas, areas)
    hulls = [cv2.convexHull(cv2.findNonZero(piece.view(np.uint8))) for piece in pieces]
    centres = [hull.mean((0, 1)).tolist() for hull in hulls]
    # A piece amid another, as a label is on its bottle, is no second object. Nor is any piece its own twin.
    is_amid = np.array([[cv2.pointPolygonTest(hull, centre, False) >= 0 for centre in centres] for hull in hulls])
    has_twin = ((each @ each.T > _ALIKE) & (ratios > _SMALLER) & ~is_amid & ~is_amid.T).any(1)
    if areas[has_twin].sum() < _MOST * mask.sum():
        return []
    return [*itertools.compress(pieces, areas > _SPECK * np.average(areas, weights=areas))]


def _pieces(mask: Mask, ask: Ask) -> list[Mask]:
    """Clicks the innermost point that no piece covers yet, again and again. Returns the pieces that are clear."""
    left, free, pieces, thinnest = mask.copy(), mask.copy(), [], _CRUMB * innermost(mask)[1]
    for _ in range(_MOST_PROMPTS):
        (x, y), depth = innermost(left)
        if depth < max(1.5, thinnest):
            break
        logits, scores = ask([(x, y, Role.KEEP)])
        readings = [(logit > 0, score) for logit, score in zip(logits[1:], scores[1:], strict=True)]
        readings = [(m, score) for m, score in readings if np.count_nonzero(m & free) > _INSIDE * np.count_nonzero(m)]
        if readings:
            least = max(score for _, score in readings) - _DOUBT
            piece, score = max((one for one in readings if one[1] > least), key=lambda one: np.count_nonzero(one[0]))
            pieces += [piece & free] * bool(score > _CLEAR)
            free &= ~piece
        left &= free
        cv2.circle(left.view(np.uint8), (x, y), round(depth), 0, cv2.FILLED)
    return pieces


def outlined(
    objects: Labels, soft: Float[np.ndarray, "H W"], ask: Ask, patch: float, clicks: Prompt = ()
) -> tuple[Logits, Labels]:
    """An object beyond the count of prompts keeps the outline of `soft`. `patch` is the area of one, in pixels."""
    everywhere = np.log(soft.clip(1e-3) / (1 - soft).clip(1e-3))
    drawn, labels = np.full(soft.shape, -_SURE, np.float32), np.zeros_like(objects)
    for number in range(1, int(objects.max()) + 1):
        mask = objects == number
        logit = np.where(cv2.dilate(mask.view(np.uint8), np.ones((3, 3), np.uint8)) > 0, everywhere, -_SURE)
        if number <= _MOST_PROMPTS:
            left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
            near = [c for c in clicks if -0.2 < (c[0] - left) / width < 1.2 and -0.2 < (c[1] - top) / height < 1.2]
            points = [*near, (*innermost(mask)[0], Role.KEEP)]
            corners = [(left, top, Role.TOP_LEFT), (left + width - 1, top + height - 1, Role.BOTTOM_RIGHT)]
            is_tiny = np.count_nonzero(mask) < _TINY * patch
            grown = _grown(mask, objects > 0, *ask(points)) if is_tiny else None
            logit = _redrawn(mask, logit, *ask(points + corners)) if grown is None else grown
            logit = np.where(speckles(logit > 0, patch), -_SURE * np.sign(logit), logit)
        labels[logit > np.maximum(drawn, 0)] = number
        drawn = np.maximum(drawn, logit)
    return drawn, by_size(labels)


def _redrawn(mask: Mask, own: Logits, logits: list[Logits], scores: Float[np.ndarray, "4"]) -> Logits:
    """An object that SAM takes for something else keeps its `own` outline."""
    overlaps = np.array([_iou(mask, each > 0) for each in logits])
    best = np.argmax(overlaps + _SCORE * scores)
    return logits[best] + _OWN * np.tanh(own / 2) if overlaps[best] > _SAME else own


def _grown(mask: Mask, objects: Mask, logits: list[Logits], scores: Float[np.ndarray, "4"]) -> Logits | None:
    """The clearest reading of a click that holds most of the mask, and little of the other `objects`."""
    for number in 1 + np.argsort(-scores[1:]):
        drawing = logits[number] > 0
        area, own, shared, whole = map(np.count_nonzero, (drawing, mask, drawing & mask, drawing & objects))
        if scores[number] > _CLEAR and shared > own / 2 and area < _GROWTH * own and whole - shared < area / 5:
            return logits[number]
    return None


def _iou(a: Mask, b: Mask) -> float:
    return np.count_nonzero(a & b) / np.count_nonzero(a | b)
