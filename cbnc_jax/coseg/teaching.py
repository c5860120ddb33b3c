"""From the marks on a group's photos to its class model: each is first made a whole mask of its own photo."""

import copy
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import cv2
import jax
import numpy as np

from cbnc_jax.coseg.candidates import recurring_things
from cbnc_jax.coseg.class_model import ClassModel
from cbnc_jax.coseg.hints import SIDE, Plane, hints_of
from cbnc_jax.coseg.learning import Lessons, first_guess, is_denied, learn
from cbnc_jax.coseg.members import Group, Member, in_fit_batches
from cbnc_jax.coseg.segment import Result
from cbnc_jax.coseg.settings import RelevanceConfig
from cbnc_jax.io.marks import Box, Marks, Point
from cbnc_jax.io.pixels import Mask
from cbnc_jax.refine.refiner import enlarge
from cbnc_jax.runtime.programs import Devices

_SAME_THING = 0.6  # The cosine between two candidates above which the second offers nothing new.
_FITTING = (0.5, 0.75)  # The IoU of two boxes from which a mask is believed at all, and fully.
_MET_CLICK = 0.5  # The trust that a click earns a mask which covers it, as even a flood does.
_RIM = 0.07  # How far a guessed outline may fall short, against the root of the object's area.

Lesson = tuple[Member, tuple[Plane, Plane]]


class Teacher(NamedTuple):
    """`segment` gives the results of members that have been described, with no closer look."""

    devices: Devices
    config: RelevanceConfig
    segment: Callable[[list[Member]], list[Result]]

    def taught(self, prior: ClassModel, sample: Sequence[Member], members: Sequence[Member]) -> ClassModel:
        """Marks that only mend a mask are read against what the others have said the object is."""
        marked = [under(prior, member, marks) for member in members for marks in member.lessons]
        defining, mending = (
            [m for m in marked if m.marks and bool(m.marks.defining) == does] for does in (True, False)
        )
        group = [batch for (batch,) in in_fit_batches(self.devices, sample)]

        def learnt(lessons: list[Lesson]) -> ClassModel:
            if not lessons:
                return prior
            batches = in_fit_batches(self.devices, *zip(*lessons, strict=True))
            return jax.device_get(learn(prior, group, [Lessons(photos, *planes) for photos, planes in batches]))

        with self.devices.default():
            if mending and not defining and self._is_denied(prior, mending):
                prior = next((m for m in self.other_things(prior, sample) if not self._is_denied(m, mending)), prior)
            model = learnt(lessons := self._lessons(defining))
            return learnt(lessons + self._lessons([under(model, m, m.marks) for m in mending])) if mending else model

    def warm_up(self, model: ClassModel, member: Member) -> None:
        """Compiles all that a mark needs, so that the first is answered as soon as any."""
        shape, example = member.photo.shape, copy.copy(member)
        for mark in (Box((0, 0, *shape[::-1])), Point((0, 0), adds=True)):
            example.lessons = [Marks(shape, (mark,))]
            self.taught(model, [member], [example])

    def guessed(self, members: Sequence[Member]) -> list[Result]:
        """The result of each photo by its own marks, with its group's model as no more than a start."""
        guesses = []
        for member in members:
            model = member.group.model
            assert model and member.marks
            if member.marks.defining:
                ((photos, hints),) = in_fit_batches(self.devices, [member], [member.hints])
                model = _towards(model, np.asarray(first_guess(model, photos, hints, self._trust(model, member)))[0])
            guesses.append(under(model, member, member.marks))
        return self.segment(guesses)

    def other_things(self, model: ClassModel, sample: Sequence[Member]) -> Iterator[ClassModel]:
        """A model like this one for each thing that recurs in the photos, the most object-like first."""
        things: list[np.ndarray] = []
        for thing in np.asarray(recurring_things([b for (b,) in in_fit_batches(self.devices, sample)], self.config)):
            if all(thing @ other < _SAME_THING for other in things):
                things.append(thing)
                yield _towards(model, thing)

    def _trust(self, model: ClassModel, member: Member) -> float:
        """A click names a part as much as its whole, and a box holds more than its object. So a mask that already
        meets the marks is believed."""
        marks = member.marks
        if not (marks and any(isinstance(mark, Point | Box) for mark in marks.defining)):
            return 0.0
        found = self.segment([under(model, member, None)])[0].refined > 0.5
        clicks = [
            (mark.keep, found[mark.pixel(marks.shape, found.shape)]) for mark in marks.marks if isinstance(mark, Point)
        ]
        boxes = sum(_fit(found, box.drawn(marks.shape, found.shape) > 0) for box in marks.boxes)
        met = clicks.count((True, True))
        return 0.0 if (False, True) in clicks else (_MET_CLICK * met + boxes) / len(marks.defining)

    def _lessons(self, members: Sequence[Member]) -> list[Lesson]:
        lessons: list[Lesson] = []
        results = iter(self.guessed([member for member in members if member.marks and not member.marks.is_whole]))
        for member in members:
            marks = member.marks
            assert marks and member.hints
            if marks.is_whole:
                # An empty mask may as well mean that the photo is not wanted.
                lessons += [(member, (member.hints.kept, member.hints.dropped))] * bool(member.hints.kept.any())
            elif (result := next(results)).status != "failed":
                lessons.append((member, _shown_by(result, marks)))
        return lessons

    def _is_denied(self, model: ClassModel, members: Sequence[Member]) -> bool:
        batches = in_fit_batches(self.devices, members, [member.hints for member in members])
        return any(is_denied(model, *batch) for batch in batches)


def under(model: ClassModel, member: Member, marks: Marks | None) -> Member:
    """The same photo with another model, and other marks."""
    other = copy.copy(member)
    other.group, other.marks, other.hints = Group(model), marks, hints_of(marks)
    return other


def _shown_by(result: Result, marks: Marks) -> tuple[Plane, Plane]:
    """The object and the background in a mask that was guessed. What the guess may have wrong is neither.

    That is its holes, its rim, and what lies outside the boxes and was found or is as relevant as the object.
    """
    found, coarse, relevance = (enlarge(s, (SIDE, SIDE)) for s in (result.refined, result.coarse, result.relevance))
    kept = possible = found > 127
    if marks.boxes and marks.boxes == marks.defining:
        kept = kept & np.any([box.drawn(marks.shape, found.shape) for box in marks.boxes], 0)
    if kept.any() and all(mark.keep for mark in marks.marks):  # Or it may have been dropped on purpose.
        _, gaps = cv2.connectedComponents(np.pad(~possible, 1, constant_values=True).view(np.uint8), connectivity=4)
        alike = (coarse > 127) & (relevance > np.quantile(relevance[kept], 0.02))
        rim = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * round(_RIM * np.sqrt(kept.sum())) + 1,) * 2)
        possible = cv2.dilate(((gaps[1:-1, 1:-1] != gaps[0, 0]) | alike).view(np.uint8), rim) > 0
    return kept.astype(np.float32), (~possible).astype(np.float32)


def _fit(found: Mask, box: Mask) -> float:
    """From 0 to 1: how nearly the box is that of the parts which lie mostly in it."""
    _, parts = cv2.connectedComponents(found.view(np.uint8))
    is_boxed = 2 * np.bincount(parts[box & found], minlength=parts.max() + 1) > np.bincount(parts.ravel())
    left, top, width, height = cv2.boundingRect(is_boxed.take(parts).view(np.uint8))
    shared = box[top : top + height, left : left + width].sum()
    return float(np.interp(shared / (box.sum() + width * height - shared), _FITTING, (0, 1)))


def _towards(model: ClassModel, direction: Any) -> ClassModel:
    """It expects no agreement, so the thing is present in every photo."""
    zero, one = 0 * model.agreement, 1 + 0 * model.agreement
    return dataclasses.replace(model, direction=direction, prototype=direction, agreement=zero, examples=one)
