"""An output folder of masks: what each result depends on, which are due, and the summaries of all."""

import dataclasses
import datetime
import functools
import importlib.metadata
import itertools
import math
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import cv2
import numpy as np

from cbnc_jax import __version__
from cbnc_jax.batch.guidance import Guidance, stated
from cbnc_jax.batch.outputs import Outputs, Worker
from cbnc_jax.coseg.deferred import Loadable
from cbnc_jax.coseg.method import WORKING_PIXELS
from cbnc_jax.errors import ImageError, UsageError, log, some_of
from cbnc_jax.exports import NEED_INSTANCES, TRAINING_EXPORTS, CutoutConfig, yolo
from cbnc_jax.exports.datasets import DATASET_FILES, class_of, entries_of, export_dataset
from cbnc_jax.io import tfds
from cbnc_jax.io.collection import UNGROUPED, Collection, sample_of
from cbnc_jax.io.images import read_photo
from cbnc_jax.io.marks import decoded
from cbnc_jax.io.masks import read_binary_mask
from cbnc_jax.report.gallery import FIRST_PAGE
from cbnc_jax.report.masks import MOST_THUMBNAILS, THUMBNAIL, mask_pages
from cbnc_jax.runtime import workers
from cbnc_jax.runtime.folder_run import RESULTS, SUMMARIES, Destination, FolderRun, Row
from cbnc_jax.runtime.runner import Job
from cbnc_jax.store.files import REVISION, fingerprint, json_lines
from cbnc_jax.store.folder import Files
from cbnc_jax.store.manifest import Kind

# What needs JAX is imported where it is used, so that a run with nothing to do never imports it.
if TYPE_CHECKING:
    from cbnc_jax.coseg.class_model import ClassModel
    from cbnc_jax.coseg.members import Group
    from cbnc_jax.coseg.pipeline import Pipeline
    from cbnc_jax.coseg.segment import Status

_LIBRARIES = ("jax", "jaxlib", "flax", "numpy", "pillow")
_BLOCK = 4096  # The least that a file takes on most disks.


@dataclasses.dataclass(frozen=True)
class SegmentOptions:
    exports: frozenset[str] = frozenset()
    class_model: Path | None = None
    group_depth: int | None = None
    sample: int | None = None
    examples: Path | None = None
    cutouts: CutoutConfig = CutoutConfig()
    groups: Literal["folders", "auto"] = "folders"
    workers: int | None = 1

    def __post_init__(self) -> None:
        if self.workers is not None and not 1 <= self.workers <= 256:
            raise UsageError(f"--workers {self.workers}: must be from 1 to 256")
        if self.sample is not None and self.sample < 1:
            raise UsageError(f"--sample {self.sample}: must be 1 or more")
        others = {"--class-model": self.class_model, "--group-depth": self.group_depth, "--sample": self.sample}
        for flag, value in others.items():
            if self.groups == "auto" and value is not None:
                raise UsageError(f"{flag}: is for groups that are folders; give `{flag} null`, or --groups folders")


def split_settled(jobs: Sequence[Job]) -> tuple[list[Job], list[Job]]:
    """Those whose mask the user has corrected or judged, and those that need the model."""
    is_settled = [bool(job.facts["correction"] or job.facts.get("judged")) for job in jobs]
    return [*itertools.compress(jobs, is_settled)], [
        job for job, settled in zip(jobs, is_settled, strict=True) if not settled
    ]


class Basis(NamedTuple):
    """The photos that a group's model is made from, and a key that changes whenever it would."""

    sample: list[str]
    teachers: list[str]
    key: str


class Segmenting:
    """Making one refuses all that can be refused, and changes nothing."""

    def __init__(
        self, images: str | Path | Collection, to: Destination, method: Loadable, options: SegmentOptions
    ) -> None:
        if isinstance(images, Collection):
            whole, origin = images, None
        else:
            whole = tfds.collect_any(images, to.out / "photos", options.group_depth)
            origin = str(images if tfds.is_dataset(images) else Path(images).resolve())
        self.method, self.options, self.run = method, options, FolderRun(whole, to, Kind.MASKS, origin=origin)
        self.photos, earlier = whole.sampled(options.sample) if options.sample else whole, self.run.folder.manifest
        if options.sample and earlier and not earlier["sample"]:
            raise UsageError(f"{to.out}: holds a full run, which --sample would replace; choose another --out")
        self.exports = sorted(options.exports.union(earlier.get("exports", ())))
        self.run.require_apart(self.exports)
        # What a result's exports depend on. The usual cut-outs add nothing, so that older results stay up to date.
        is_usual = options.cutouts == CutoutConfig() or "cutouts" not in self.exports
        self.wanted: Row = {"exports": self.exports, "cutouts": None if is_usual else vars(options.cutouts)}
        datasets = (file for kind, file in (DATASET_FILES | {"yolo": yolo.DATA}).items() if kind in self.exports)
        self.run.folder.require_replaceable(SUMMARIES, FIRST_PAGE, *datasets)
        if options.workers != 1 and len(self.photos) - len([*self.run.journal]) >= workers.WORTH_STARTING:
            workers.import_meanwhile("cbnc_jax.coseg.pipeline", Worker.__module__)
        # Weights and devices that are of no use are refused now, unless this folder has been made with them.
        identity = method.identity()
        self._identity = fingerprint(identity)
        if method.device or earlier.get("method") != self._identity:
            self.pipeline.load()
        matched = {}
        if options.class_model:
            from cbnc_jax.batch.fit import match_models

            matched = match_models(options.class_model, self.photos, self.pipeline)
        self.models = {group: model for group, (_, model) in matched.items()}
        # A photo's class is its group, unless that is served by a model of another name.
        self.served_by = {group: name for group, (name, _) in matched.items() if name != self.photos.label(group)}
        # Numbers are only ever added, so that the label images of earlier runs stay true.
        self.classes: dict[str, int] = dict(earlier.get("classes", {}))
        self.sorting = None
        if options.groups == "auto":
            from cbnc_jax.batch.sorting import Sorting

            self.sorting = Sorting(self.run, self.pipeline)
        self._take_groups()
        self.guidance, self.bases = Guidance(self.run, options.examples), dict[str, Basis]()
        # A trial is timed, so it reuses nothing.
        self._method = [REVISION, identity, not options.sample or time.time_ns()]
        pictured = MOST_THUMBNAILS / max(len(self.photos), 1)
        self.outputs = Outputs(self.photos.root, self.exports, self.classes, options.cutouts, pictured)

    @property
    def pipeline(self) -> "Pipeline":
        return self.method.pipeline

    def sort(self) -> None:
        """With `--groups auto`, the leader finds the groups of the new photos, and all take them."""
        if self.sorting:
            if self.run.to.processes.leads:
                self.sorting.sort()
            self.run.gather()
            self._take_groups()

    def announce(self, has_work: bool) -> None:
        if has_work:
            from cbnc_jax.batch.fit import announce

            announce(self.pipeline, self.photos, fitting=not (self.models or self.options.examples or self.sorting))
        label = self.photos.label
        if served := [f"{self.served_by.get(group, label(group))} for {label(group)}" for group in self.models]:
            log.info("Class models: %s", some_of(served))

    def manifest(self) -> dict[str, Any]:
        return {
            "groups": self.options.groups,
            "group_depth": self.options.group_depth,
            "sample": self.options.sample,
            "class_model": self.options.class_model and str(self.options.class_model.resolve()),
            **({"examples": str(self.options.examples.resolve())} if self.options.examples else {}),
            "exports": self.exports,
            "cutouts": vars(self.options.cutouts),
            "settings": dataclasses.asdict(self.method.config),
            "weights": self.method.weight_digests,
            "method": self._identity,
            "versions": {"cbnc-jax": __version__} | {name: importlib.metadata.version(name) for name in _LIBRARIES},
            "classes": self.classes,
        }

    def plan(self, share: dict[str, list[str]]) -> list[Job]:
        """A mask depends on the method, its photo, its marks, and its group's model or what this is made from."""
        samples = (self.sample(name) for name in share if name not in self.bases and not self.models)
        self.run.identify(itertools.chain(*samples, *share.values()))
        return [job for name, paths in share.items() for job in self._plan_group(name, paths)]

    def basis(self, name: str) -> Basis:
        if name not in self.bases:
            model, teachers = self.models.get(name), self.guidance.teachers(name, self.method.config.relevance.sample)
            self.run.identify(sample := [] if model and not teachers else self.sample(name))
            digests = [self.run.identities[path].digest for path in sample]
            made_from = [
                _model_digest(model) if model else digests,
                *([digests, [*teachers.values()]] if teachers else []),
            ]
            self.bases[name] = Basis(sample, [*teachers], fingerprint([self._method, name, *made_from]))
        return self.bases[name]

    def group(self, name: str) -> "Group":
        from cbnc_jax.coseg.members import Group

        (sample, teachers, key), given = self.basis(name), self.models.get(name)
        further, label = len({*teachers} - {*sample}), self.photos.label(name)
        return Group(
            None if teachers else given,
            len(sample),
            label,
            further,
            given,
            bool(teachers),
            self._is_left_over(name),
            key,
        )

    def members(self, name: str, group: "Group", jobs: Sequence[Job]) -> list[Job]:
        """A group's jobs, after the photos that its model is made from, unless it has one."""
        from cbnc_jax.coseg.members import Member

        (sample, teachers, _), todo, members = self.basis(name), {job.name: job for job in jobs}, []
        for path in dict.fromkeys([*([] if group.model else sample + teachers), *todo]):
            lessons = self.guidance.lessons(name, path) if path in teachers and not group.model else ()
            member = Member(group, f"{self.photos.root}/{path}", None, path in todo, self.guidance.marks(path), lessons)
            member.recall = functools.partial(self.sorting.features, path) if self.sorting else None
            job = todo.get(path) or Job(None)
            members.append(Job(member, path, job.key, job.facts))
        return members

    def render_correction(self, job: Job) -> tuple[Row, Files]:
        """A mask that the user corrected or judged stays, and all else is made from it. The photo may be missing."""
        from cbnc_jax.coseg.segment import Result

        file, known = self.run.to.out / self.run.image(job.name), self.run.journal[job.name].facts
        photo = read_photo(self.photos.root / job.name, WORKING_PIXELS) if job.key else None
        shape = photo.shape if photo else (known["row"]["height"], known["row"]["width"])
        judged = None if job.facts["correction"] else self.guidance.reviews[job.name].mask
        mask = decoded(judged.region, shape, f"the review of {job.name}") if judged else read_binary_mask(file)
        if mask.shape != shape:
            raise ImageError(f"{file}: is not the size of its photo; save it at {shape[1]} x {shape[0]} pixels")
        small = cv2.resize(mask.view(np.uint8), (256, 256), interpolation=cv2.INTER_NEAREST_EXACT).astype(np.float32)
        status: Status = "ok" if mask.any() else "absent"
        result = Result(status, shape, float(mask.any()), relevance=small, refined=small, certainty=float(mask.any()))
        if photo and mask.any() and NEED_INSTANCES.intersection(self.exports):
            result = self.pipeline.with_objects(result, photo, mask)
        is_rejected = self.guidance.verdict(job.name) == "rejected"
        outputs = dataclasses.replace(self.outputs, exports=()) if is_rejected else self.outputs
        row, files = outputs.of_result(job, result, photo, self.guidance.marks(job.name), mask * np.uint8(255))
        if judged and known.get("row", {}).get("status") == status:
            row |= {score: known["row"][score] for score in ("presence", "certainty")}
        return row | {"source": "example" if self.guidance.marks(job.name) else "model"} if judged else row, files

    def rows(self, paths: Iterable[str] | None = None) -> list[Row]:
        groups = {path: name for name, paths in self.photos.groups.items() for path in paths}
        return [
            {"path": row["path"], "group": groups.get(row["path"]), "presence": 0.0}
            | row
            | ({"review": verdict} if (verdict := self.guidance.verdict(row["path"])) else {})
            for row in self.run.rows(self.photos.paths if paths is None else paths)
        ]

    def write_summaries(self, rows: Sequence[Row]) -> None:
        photos, groups = self.photos, {*map(class_of, rows)}
        categories = {name: {"id": n, "name": photos.label(name)} for name, n in self.classes.items() if name in groups}
        out = self.run.to.out
        there = {file.relative_to(out).as_posix() for file in out.glob(THUMBNAIL.format("**/*"))}
        thumbnails = {path: file for path, stem in self.run.stems.items() if (file := THUMBNAIL.format(stem)) in there}
        pages = mask_pages(photos.root.resolve().name, self.method.config.preset, rows, thumbnails, photos.label)
        exported = [row for row in rows if row.get("review") != "rejected"]
        entries = entries_of(self.run, exported, categories) if TRAINING_EXPORTS.intersection(self.exports) else []
        datasets = export_dataset(self.exports, entries, categories)
        if "yolo" in self.exports:
            names = {number: photos.label(name) for name, number in self.classes.items()}
            datasets[yolo.DATA] = yolo.export_yolo(self.run, entries, names)
        self.run.folder.write(SUMMARIES, {}, {RESULTS: json_lines(rows), **datasets, **pages})
        if training := sorted(TRAINING_EXPORTS.intersection(self.exports)):
            others = [row["status"] for row in exported if not row.get("box")]
            left_out = f"{others.count('absent')} absent, {others.count('failed')} failed, {others.count('ok')} empty"
            left_out += f", {len(rows) - len(exported)} rejected" * (len(exported) < len(rows))
            log.info(
                "Exported %d photos as %s; left out %s.", len(exported) - len(others), ", ".join(training), left_out
            )
        away = (row["path"] for row in exported if "missing" in row)
        if lacking := [path for path in away if self.run.journal[path].facts.get("exports") != self.exports]:
            log.warning("The new exports lack the images of missing photos: %s", some_of(lacking))

    def estimate(self, seconds: float) -> str:
        """What a trial on a few photos of every group says of the whole run."""

        def disk(paths: list[str]) -> int:
            files = (self.run.to.out / file for path in paths for file in self.run.journal[path].files)
            return _BLOCK * sum(math.ceil(file.stat().st_size / _BLOCK) for file in files)

        whole = self.run.photos
        space = sum(disk(paths) * len(whole.groups[name]) / len(paths) for name, paths in self.photos.groups.items())
        duration = datetime.timedelta(seconds=round(seconds * len(whole) / len(self.photos)))
        return f"Estimate for all {len(whole)} photos: {duration} (h:mm:ss) and {space / 1e6:,.1f} MB of disk."

    def sample(self, group: str) -> list[str]:
        return sample_of(self.photos.groups[group], self.method.config.relevance.sample)

    def _take_groups(self) -> None:
        if self.sorting:
            self.photos = self.run.photos = self.sorting.grouped()
        for group in self.photos.groups:
            if not self._is_left_over(group):
                self.classes.setdefault(self.served_by.get(group, group), len(self.classes) + 1)

    def _is_left_over(self, group: str) -> bool:
        return self.sorting is not None and group == UNGROUPED

    def _plan_group(self, name: str, paths: list[str]) -> list[Job]:
        known, group_key = self.run.identities, self.basis(name).key

        def is_mended(facts: dict[str, Any]) -> bool:
            """A model that was fitted while some of its photos could not be read is fitted again once they can."""
            return any(path in known and not known[path].error for path in facts.get("unread", ()))

        def key(path: str) -> str:
            marks = self.guidance.marks(path)
            return fingerprint([group_key, known[path].digest, *([stated(marks)] if marks else [])])

        facts = {"group": name, "category": self.served_by.get(name)}
        judged = [path for path in paths if self.guidance.verdict(path)]
        free = [path for path in paths if not self.guidance.verdict(path)]
        jobs = self.run.plan(free, key, is_mended, **self.wanted, **facts)
        return jobs + [job for path in judged for job in self._plan_judged(path, facts)]

    def _plan_judged(self, path: str, facts: Row) -> list[Job]:
        """A result that holds the judged mask is kept, whatever it was made from. Any other is made from that mask."""
        review, record, digest = self.guidance.reviews[path], self.run.journal[path], self.run.identities[path].digest
        own_key = fingerprint([digest, review.mask and review.mask.region])
        holds_it = record.facts.get("digest") == digest and record.files.get(self.run.image(path)) == review.mask_digest
        wanted = self.wanted if review.verdict == "approved" else {"exports": []}
        jobs = self.run.plan([path], lambda _: (holds_it and record.facts.get("key")) or own_key, **wanted, **facts)
        for job in jobs:
            job.facts |= {"judged": True} | ({} if job.facts["correction"] else {"key": own_key})
        return jobs


def _model_digest(model: "ClassModel") -> str:
    arrays = [model.mean, model.direction, model.prototype, model.agreement, *[model.examples] * bool(model.examples)]
    return fingerprint([array.tolist() for array in arrays])
