"""Co-segmentation chooses the object, and SAM draws it: first which objects the mask holds, then each one's outline."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import cv2
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from cbnc_jax.coseg.instances import Looks, by_size, innermost, mean_look, split_instances, spread
from cbnc_jax.coseg.segment import Result
from cbnc_jax.features.settings import Precision
from cbnc_jax.io.marks import Point
from cbnc_jax.io.masks import Labels
from cbnc_jax.io.pixels import Mask, Pixels, at_most, resize
from cbnc_jax.models import hub
from cbnc_jax.models.sam import Role, Sam
from cbnc_jax.models.sam_weights import load_sam
from cbnc_jax.refine.refiner import snap_to_edges
from cbnc_jax.runtime.programs import Devices, Program
from cbnc_jax.settings import require_multiple

Prompt = Sequence[tuple[float, float, Role]]  # In pixels of the mask.
Logits = Float[np.ndarray, "H W"]
Ask = Callable[[Prompt], tuple[list[Logits], Float[np.ndarray, "4"]]]  # Masks at the mask's size, and their scores.

_POINTS = 8  # The length of every prompt, so that one program serves all.
_MOST_PROMPTS = 64
_INSIDE = 0.55  # The share of an object that lies in the mask.
_DOUBT = 0.2  # A larger reading of a click is preferred unless its score is lower by more.
_CRUMB = 0.08  # What is thinner than this, against the thickest part, is left over and no object.
# Pieces are objects if SAM's score is clear, each is like the whole, and together they are most of it.
_CLEAR, _ALIKE, _MOST = 0.7, 0.75, 0.5
_SAME = 0.5  # The IoU with an object from which a drawing is of that object.
_SCORE = 0.5  # The weight of SAM's score beside that IoU.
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
        small, marks = at_most(pixels, self._size), result.marks
        soft, ask = cv2.resize(result.refined, small.shape[1::-1]), self.asking(pixels, small.shape[:2])
        objects = objects_in(split_instances(soft > 0.5, small, result.looks), result.looks, ask)
        if (marks and marks.is_whole) or not objects.any():
            return dataclasses.replace(result, objects=objects)
        points = [mark for mark in marks.marks if isinstance(mark, Point)] if marks else []
        clicks = [(*p.pixel(result.shape, soft.shape)[::-1], Role(p.keep)) for p in points]
        logits, objects = outlined(objects, soft, ask, clicks)
        drawn = 0.5 + 0.5 * np.tanh(logits / 2)
        drawn = snap_to_edges(drawn, pixels) if result.shape[0] * result.shape[1] > 16 * drawn.size else drawn
        result = dataclasses.replace(result, refined=drawn, objects=objects)
        return result.obeying(marks) if marks else result

    def asking(self, pixels: Pixels, shape: tuple[int, ...]) -> Ask:
        """For prompts and masks of that shape."""
        embedding = self._embedded(resize(pixels, (self._size,) * 2).tobytes())

        def ask(prompt: Prompt) -> tuple[list[Logits], Float[np.ndarray, "4"]]:
            ended = [*prompt[1 - _POINTS :], (0, 0, Role.BLANK), *[(0, 0, Role.PADDING)] * _POINTS][:_POINTS]
            points = np.array([((x + 0.5) / shape[1], (y + 0.5) / shape[0]) for x, y, _ in ended], np.float32)
            ((logits, scores),) = self._decode([(embedding, points, np.array([role for *_, role in ended], np.int32))])
            return [cv2.resize(each, shape[::-1]) for each in logits], scores

        return ask

    def _embedding(self, square: bytes) -> Any:
        return self._embed.on_device([np.frombuffer(square, np.uint8).reshape(self._size, self._size, 3)])[0]


def objects_in(guessed: Labels, looks: Looks, ask: Ask) -> Labels:
    """Cuts up each of the `guessed` objects that SAM finds to be several things which look alike."""
    labels = guessed.astype(np.int32)
    for number in range(1, min(int(guessed.max()), _MOST_PROMPTS) + 1):
        pieces, look = _pieces(mask := guessed == number, ask), mean_look(mask, looks)
        things = [piece for piece, score in pieces if score > _CLEAR and mean_look(piece, looks) @ look > _ALIKE]
        if len(things) > 1 and sum(map(np.sum, things)) > _MOST * mask.sum():
            labels[mask] = labels.max() + spread(np.argmax([np.zeros_like(mask), *things], 0), mask)[mask]
    return by_size(labels)


def _pieces(mask: Mask, ask: Ask) -> list[tuple[Mask, float]]:
    """Clicks the innermost point that no piece covers yet, again and again. Each piece comes with its score."""
    left, taken, pieces, thinnest = mask.copy(), np.zeros_like(mask), [], _CRUMB * innermost(mask)[1]
    for _ in range(_MOST_PROMPTS):
        (x, y), depth = innermost(left)
        if depth < max(1.5, thinnest):
            break
        logits, scores = ask([(x, y, Role.KEEP)])
        readings = [(logit > 0, score) for logit, score in zip(logits[1:], scores[1:], strict=True)]
        readings = [(m, score) for m, score in readings if (m & mask & ~taken).sum() > _INSIDE * m.sum()]
        if readings:
            best = max(score for _, score in readings)
            piece, score = max((one for one in readings if one[1] > best - _DOUBT), key=lambda one: one[0].sum())
            pieces.append((piece & mask & ~taken, score))
            taken |= piece
        left &= ~taken
        cv2.circle(left.view(np.uint8), (x, y), round(depth), 0, cv2.FILLED)
    return pieces


def outlined(objects: Labels, soft: Float[np.ndarray, "H W"], ask: Ask, clicks: Prompt = ()) -> tuple[Logits, Labels]:
    """An object that SAM takes for something else, or that is beyond its count, keeps the outline of `soft`."""
    own = np.log(soft.clip(1e-3) / (1 - soft).clip(1e-3))
    drawn, labels = np.full(soft.shape, -_SURE, np.float32), np.zeros_like(objects)
    for number in range(1, int(objects.max()) + 1):
        mask = objects == number
        logit = np.where(cv2.dilate(mask.view(np.uint8), np.ones((3, 3), np.uint8)) > 0, own, -_SURE)
        if number <= _MOST_PROMPTS:
            left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
            near = [c for c in clicks if -0.2 < (c[0] - left) / width < 1.2 and -0.2 < (c[1] - top) / height < 1.2]
            corners = [(left, top, Role.TOP_LEFT), (left + width - 1, top + height - 1, Role.BOTTOM_RIGHT)]
            logits, scores = ask([*near, (*innermost(mask)[0], Role.KEEP), *corners])
            overlaps = np.array([(mask & (each > 0)).sum() / (mask | (each > 0)).sum() for each in logits])
            best = np.argmax(overlaps + _SCORE * scores)
            logit = logits[best] if overlaps[best] > _SAME else logit
        labels[logit > np.maximum(drawn, 0)] = number
        drawn = np.maximum(drawn, logit)
    return drawn, by_size(labels)
