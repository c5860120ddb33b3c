"""From a photo's result to its line of results.jsonl and its files, in this process or in a worker."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np

from cbnc_jax.coseg.deferred import Loadable
from cbnc_jax.errors import ImageError
from cbnc_jax.exports import CutoutConfig
from cbnc_jax.exports.cutouts import Origin
from cbnc_jax.exports.images import NEED_THE_PHOTO, export_images
from cbnc_jax.io.images import Photo, read_photo
from cbnc_jax.io.marks import Marks
from cbnc_jax.io.pixels import box_of, encode, look_of
from cbnc_jax.report.masks import THUMBNAIL, thumbnail
from cbnc_jax.runtime.folder_run import MASK, Row, drafted
from cbnc_jax.runtime.runner import Job, each_job, run
from cbnc_jax.store.folder import Files

if TYPE_CHECKING:
    from cbnc_jax.coseg.members import Group, Member
    from cbnc_jax.coseg.segment import Result


@dataclasses.dataclass(frozen=True)
class Outputs:
    """`pictured` is the share of the photos that get a thumbnail."""

    photos: Path
    exports: Sequence[str]
    classes: Mapping[str, int]
    cutouts: CutoutConfig
    pictured: float

    def of_member(self, job: Job) -> tuple[Row, Files]:
        member: Member = job.value
        if member.result.error:
            raise ImageError(member.result.error)
        job.facts["unread"] = member.group.unread or None
        row, files = self.of_result(job, member.result, member.photo, member.marks)
        return row | {"source": "example" if member.marks else "model"}, files

    def of_result(
        self, job: Job, result: "Result", photo: Photo | None, marks: Marks | None, given: np.ndarray | None = None
    ) -> tuple[Row, Files]:
        """A mask that is `given` takes the place of the result's."""
        soft = result.grey_mask() if given is None else given
        mask, stem = cv2.threshold(soft, 127, 255, cv2.THRESH_BINARY)[1], job.facts["stem"]
        row = {
            "group": job.facts["group"],
            **({"class_model": category} if (category := job.facts.get("category")) else {}),
            "status": result.status,
            "presence": round(result.presence, 4),
            "certainty": round(result.certainty, 4),
            "width": result.shape[1],
            "height": result.shape[0],
            "area": cv2.countNonZero(mask),
            "box": box_of(mask),
        }
        files: dict[str, bytes | None] = {MASK.format(stem): None if job.facts["correction"] else encode(mask)}
        if photo:
            job.facts["look"] = look_of(photo.pixels)
        if int((job.facts.get("digest") or "0")[:8], 16) < self.pictured * 16**8:
            files[THUMBNAIL.format(stem)] = photo and thumbnail(photo.pixels, result.relevance, result.refined)
        if self.exports:
            is_read = photo and NEED_THE_PHOTO.intersection(self.exports)
            stored = read_photo(self.photos / job.name, srgb=False) if is_read else None
            is_given = bool(job.facts["correction"] or (marks and marks.is_whole))
            origin: Origin = "user" if is_given else "marks" if marks else "model"
            label = self.classes.get(category or job.facts["group"], 0)
            files |= export_images(
                self.exports,
                stem,
                mask,
                soft,
                lambda: result.instances_in(mask > 0),
                stored,
                label,
                self.cutouts,
                origin,
            )
        return row, files


class Worker:
    """Segments pieces of a run, and leaves their files in `scratch`. It fits a group once, however many its pieces."""

    def __init__(self, method: Loadable, outputs: Outputs, scratch: Path) -> None:
        self._pipeline, self._draft = method.pipeline, functools.partial(drafted, outputs.of_member, scratch)
        self._last: Group | None = None

    def __call__(self, jobs: list[Job]) -> list[Job]:
        for job in jobs:
            if self._last and self._last.model and self._last.key == job.value.group.key:
                job.value.group = self._last
        self._last = jobs[-1].value.group
        needed = [job for job in jobs if job.value.wanted or job.value.group.model is None]
        done = run(needed, *self._pipeline.segmenting(), each_job(self._draft))
        return [dataclasses.replace(job, value=None) if job.error else job for job in done]
