"""One review of a folder: what the page shows, and each action, which is on disk before it is answered."""

import collections
import dataclasses
import hashlib
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from cbnc_jax.batch.segmenting import Segmenting
from cbnc_jax.coseg.teaching import under
from cbnc_jax.errors import CbncError, UsageError
from cbnc_jax.io.marks import Region, parse_mark
from cbnc_jax.io.masks import read_binary_mask
from cbnc_jax.io.pixels import Mask, encode
from cbnc_jax.review.follower import Follower
from cbnc_jax.review.offers import Offer, offers_of
from cbnc_jax.runtime.reviews import Review, Verdict, save_review
from cbnc_jax.store.files import file_digest

GROUPS_A_PAGE, PHOTOS_A_PAGE = 100, 60


class Conflict(CbncError):
    """The action does not fit what there is now."""


class Draft(NamedTuple):
    """A first answer to a mark, shown until the group's model has learnt from it."""

    digest: str
    mask: Mask


class Session:
    """The page knows groups and photos by number, so no name of a file ever comes back from it.

    Both keep the order that they had at the start, least certain first, so that nothing moves under the pointer.
    """

    def __init__(self, segmenting: Segmenting) -> None:
        self._segmenting, self._run, self._reviews = segmenting, segmenting.run, segmenting.guidance.reviews
        self._drafts: dict[str, Draft] = {}
        self.follower, self._acting = Follower(segmenting, lambda path: self._drafts.pop(path, None)), threading.RLock()
        self._offers: dict[str, list[Offer]] = {}
        self._undo: list[dict[str, Review]] = []
        certainty = {path: row["certainty"] for path in segmenting.photos.paths if (row := self._row(path))}
        shown = {
            name: sorted((path for path in paths if path in certainty), key=certainty.__getitem__)
            for name, paths in segmenting.photos.groups.items()
        }
        means = {name: float(np.mean([certainty[path] for path in paths])) for name, paths in shown.items() if paths}
        self.groups = sorted(means, key=means.__getitem__)
        self._certainty, self._members = means, shown
        self.paths = [path for name in self.groups for path in shown[name]]
        self._numbers = {path: number for number, path in enumerate(self.paths)}
        self._group_of = {path: name for name in self.groups for path in shown[name]}
        if not self.paths:
            raise UsageError(f"{self._run.to.out}: holds no mask of a photo that is there; run `cbnc segment` first")

    def resume(self) -> None:
        """A crash may have come between an action and its results, even one that took a review back."""
        reviewed = {self._group_of[path] for path in self._reviews if path in self._group_of}
        for name in reviewed if self._run.folder.manifest.get("complete") else self.groups[::-1]:
            self.follower.follow(name, whole=True)

    def overview(self, page: int) -> dict[str, Any]:
        with self._acting:
            judged = collections.Counter(self._group_of.get(p) for p, review in self._reviews.items() if review.verdict)
        start, label = page * GROUPS_A_PAGE, self._segmenting.photos.label
        groups = [
            {"id": number, "name": label(name), "photos": len(self._members[name]), "judged": judged[name]}
            | {"certainty": self._certainty[name]}
            for number, name in enumerate(self.groups[start : start + GROUPS_A_PAGE], start)
        ]
        return {
            "title": self._segmenting.photos.root.resolve().name,
            "groups": groups,
            "pages": -(-len(self.groups) // GROUPS_A_PAGE),
            "count": len(self.groups),
            "photos": len(self.paths),
            "judged": judged.total() - judged[None],
        }

    def open(self, group: int, page: int) -> None:
        self.follower.open(self.groups[group], self._page(group, page))

    def state(self, group: int, page: int) -> dict[str, Any]:
        pending, name = self.follower.pending(), self.groups[group]  # First, so that no result can come between.
        return {
            "name": self._segmenting.photos.label(name),
            "photos": [*map(self.photo, self._page(group, page))],
            "pages": -(-len(self._members[name]) // PHOTOS_A_PAGE),
            "listed_on": group // GROUPS_A_PAGE,
            "ready": name == self.follower.ready,
            "pending": pending,
            "error": self.follower.error,
        }

    def photo(self, path: str) -> dict[str, Any]:
        row, review, marks = self._row(path), self._reviews.get(path), self._segmenting.guidance.marks(path)
        return {
            "id": self._numbers[path],
            "name": path,
            **{field: row[field] for field in ("width", "height", "certainty", "status", "source")},
            "verdict": review.verdict if review else None,
            "marks": [vars(mark) for mark in (marks.marks if marks else ()) if not isinstance(mark, Region)],
            "can_clear": bool(review and review.marks),
            "mask": self._version(path),
        }

    def source(self, path: str) -> Path:
        return self._run.source(path)

    def mask(self, path: str, version: str) -> Mask:
        """The one that the page was told of, if it is still there."""
        review, draft = self._reviews.get(path), self._drafts.get(path)
        if review and review.mask and version == review.mask_digest:
            return review.mask.drawn(review.shape, review.shape) > 0
        if draft and version == draft.digest:
            return draft.mask
        content = (self._run.to.out / self._run.image(path)).read_bytes()
        if hashlib.sha256(content).hexdigest() != version and self._row(path)["source"] != "user":
            raise Conflict("This mask has just changed. Look at it again.")
        return read_binary_mask(content)

    def mark(self, path: str, fields: Mapping[str, Any] | None) -> None:
        """`None` clears the photo's marks."""
        with self._acting:
            review = self._review(path)
            if review.verdict:
                raise Conflict(f"This photo is {review.verdict}. Take that back to change its mask.")
            if self._run.corrections.at(path):
                raise Conflict(f"You have edited {self._run.image(path)}. Edit it again, or delete it, to change it.")
            marks = () if fields is None else (*review.marks, parse_mark(fields, review.shape, "The mark"))
            self._act({path: dataclasses.replace(review, marks=marks)}, answer=path)

    def judge(self, versions: Mapping[str, str], verdict: Verdict | None) -> None:
        """Each photo keeps the mask of that version, which is the one that the person saw."""
        with self._acting:
            changes = {}
            for path, version in versions.items():
                mask = Region.of(self.mask(path, version)) if verdict else None
                digest = version if verdict else None
                changes[path] = dataclasses.replace(self._review(path), verdict=verdict, mask=mask, mask_digest=digest)
            self._act(changes)

    def offers(self, group: int) -> list[Offer]:
        name = self.groups[group]
        if name not in self._offers and (model := self.follower.model(name)):
            members = self.follower.described(self._segmenting.sample(name))
            shown = {path: member for path, member in members.items() if path in self._numbers}
            self._offers[name] = offers_of(self._segmenting.pipeline.teacher, model, shown)
        return self._offers.get(name, [])

    def pick(self, group: int, offer: int, adds: bool) -> None:
        with self._acting:
            paths = self._members[self.groups[group]]
            picked = (self._review(path) for path in paths if (review := self._reviews.get(path)) and review.picked)
            changes = {} if adds else {r.path: dataclasses.replace(r, picked=None) for r in picked}
            for path, result in self.offers(group)[offer].results.items():
                mask = result.mask | self.mask(path, self._version(path)) if adds else result.mask
                changes[path] = dataclasses.replace(self._review(path), picked=Region.of(mask))
            self._act(changes)

    def undo(self, path: str | None) -> dict[str, int]:
        """The last action, or after a restart the last mark of this photo. Returns where to see what changed."""
        with self._acting:
            if self._undo:
                changes = self._undo[-1]
            elif path and (review := self._review(path)).marks and not review.verdict:
                changes = {path: dataclasses.replace(review, marks=review.marks[:-1])}
            else:
                return {}
            self._act(changes)
            del self._undo[-2:]
            name = self._group_of[changed := next(iter(changes))]
            page = self._members[name].index(changed) // PHOTOS_A_PAGE
            return {"group": self.groups.index(name), "page": page, "photo": self._numbers[changed]}

    def _act(self, changes: Mapping[str, Review], answer: str | None = None) -> None:
        before = {path: self._review(path) for path in changes}
        self._undo += [before] if changes else []
        teaches = any((r.marks, r.picked) != (before[p].marks, before[p].picked) for p, r in changes.items())
        groups = {self._group_of[path] for path in changes}
        with self.follower.paused():
            for name in groups:
                own = [path for path in changes if self._group_of[path] == name]
                self.follower.follow(name, own, whole=teaches, retaught=teaches)
            for path, review in changes.items():
                save_review(self._run.to.out, self._run.stems[path], review)
                self._reviews[path] = review
                self._drafts.pop(path, None)
            if answer:
                self._draft(answer)

    def _draft(self, path: str) -> None:
        model, marks = self.follower.model(self._group_of[path]), self._segmenting.guidance.marks(path)
        if model and marks and (member := self.follower.described([path]).get(path)):
            pipeline = self._segmenting.pipeline
            (member.result,) = pipeline.teacher.guessed([under(model, member, marks)])
            result = pipeline.draw(member).result
            if result.status != "failed":
                mask = cv2.threshold(result.grey_mask(), 127, 255, cv2.THRESH_BINARY)[1]
                self._drafts[path] = Draft(hashlib.sha256(encode(mask)).hexdigest(), mask > 0)

    def _version(self, path: str) -> str:
        review, record, draft = self._reviews.get(path), self._run.journal[path], self._drafts.get(path)
        judged = review.mask_digest if review else None
        return (
            record.facts.get("correction") or judged or (draft.digest if draft else record.files[self._run.image(path)])
        )

    def _review(self, path: str) -> Review:
        if review := self._reviews.get(path):
            return dataclasses.replace(review, path=path)
        facts, row = self._run.journal[path].facts, self._row(path)
        digest = facts.get("digest") or file_digest(self._run.source(path)) or ""
        return Review(path, digest, facts.get("look"), (row["height"], row["width"]))

    def _row(self, path: str) -> dict[str, Any]:
        row = self._run.journal[path].facts.get("row", {})
        return {"certainty": 0.0, "source": "model"} | row if row.get("mask") else {}

    def _page(self, group: int, page: int) -> Sequence[str]:
        return self._members[self.groups[group]][page * PHOTOS_A_PAGE :][:PHOTOS_A_PAGE]
