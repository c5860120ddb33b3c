"""Co-segmentation as stages of the runner: read, describe, fit, segment, finish, look closer, and draw.

Batches run on across the ends of groups, so small groups fill them too. Only a group's sample waits for its model.
Features stay on the device from the backbone to the refiner.
"""

import dataclasses
import functools
import itertools
from collections.abc import Generator, Iterable, MutableMapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

import cv2
import jax
import numpy as np

from cbnc_jax.coseg import close_up
from cbnc_jax.coseg.class_model import ClassModel
from cbnc_jax.coseg.fitting import TOLERANCE, fit_batches
from cbnc_jax.coseg.hints import hints_of
from cbnc_jax.coseg.kinds import is_mixed
from cbnc_jax.coseg.members import Group, Member, in_fit_batches
from cbnc_jax.coseg.method import WORKING_PIXELS, Method
from cbnc_jax.coseg.relevance import sharing
from cbnc_jax.coseg.segment import PhotoFeatures, Result, Segmentation, looks_of, segment_photo
from cbnc_jax.coseg.settings import CosegConfig
from cbnc_jax.coseg.teaching import Teacher
from cbnc_jax.errors import ImageError, UsageError, log
from cbnc_jax.features.extractor import Backbone, Extractor
from cbnc_jax.io.images import Photo, read_photo
from cbnc_jax.io.marks import Marks, Region, Stroke
from cbnc_jax.io.pixels import Mask, Pixels, resize
from cbnc_jax.models import folding
from cbnc_jax.models.patch_heads import load_patch_heads
from cbnc_jax.refine.crf import crf_refine
from cbnc_jax.refine.grabcut import grabcut_refiner
from cbnc_jax.refine.network import load_outline_network
from cbnc_jax.refine.refiner import HostRefiner, Refiner, snap_to_edges, upsample
from cbnc_jax.refine.tidy import tidied
from cbnc_jax.runtime.programs import Program, fetched, local_devices
from cbnc_jax.runtime.runner import Job, Ready, Stage, on_host, reopen, stream
from cbnc_jax.runtime.tuning import release_freed_memory

if TYPE_CHECKING:
    from cbnc_jax.coseg.drawing import Drawer

# A photo whose thumbnail spans no more grey levels than this shows nothing. A ViT would still find "structure".
_BLANK_RANGE = 5
_BATCHES_A_TRIM = 32

_NOTHING_SHARED = (
    "These photos seem to share no object, so their presence is low. "
    "Give each kind of object a group of its own, or keep every mask with --relevance.absent_below 0."
)
_SEVERAL_KINDS = (
    "These photos seem to show several kinds of object, and one group has one kind. "
    "Give each a group of its own, or have them sorted with --groups auto."
)


class Pipeline(Method):
    """A configuration bound to its devices. The networks load when they are first needed.

    With a `memory`, a file that is in it is neither read nor described again.
    """

    def __init__(
        self,
        config: CosegConfig,
        device: str | None = None,
        backbone: Backbone | None = None,
        refiner: Refiner | None = None,
    ) -> None:
        super().__init__(config, device)
        self.pipeline, self.devices, self._backbone = self, local_devices(device, config.batch_size), backbone
        self._has_heads &= backbone is None
        self._has_network &= refiner is None
        if backbone is not None:
            self.weight_digests = {}
        self.is_built_in = backbone is None and refiner is None
        with self.devices.default():
            self._heads = load_patch_heads(self._folder) if self._has_heads else None
            self._network = load_outline_network(self._folder) if self._has_network else None
        untrained: dict[str, Refiner] = {
            "crf": functools.partial(crf_refine, config=config.refine.crf),
            "grabcut": grabcut_refiner(config.refine.grabcut),
            "none": upsample,
        }
        self._refiner = refiner or untrained.get(config.refine.method)
        self._snaps = refiner is None and config.refine.method in ("network", "crf")
        longer = dataclasses.replace(config.cut, steps=min(4 * config.cut.steps, 1024))
        self.segmenter, self._retry = self._program(config), self._program(dataclasses.replace(config, cut=longer))
        self._batches = itertools.count(1)
        self._compiled: Future[None] | None = None
        self.teacher = Teacher(self.devices, config.relevance, self._results)
        self.memory: MutableMapping[Any, tuple[Photo, PhotoFeatures]] | None = None

    @functools.cached_property
    def extractor(self) -> Extractor:
        features = self.config.class_features, self.config.graph_features
        return Extractor(
            features, self.config.precision, self.devices, self._backbone, self.config.keep_aspect, self._heads
        )

    @functools.cached_property
    def drawer(self) -> "Drawer | None":
        if self.config.sam is None:
            return None
        from cbnc_jax.coseg.drawing import Drawer

        precision: Any = self.devices.dtype(self.config.precision).name
        return Drawer(self.config.sam, self.config.sam_size, precision, self.devices)

    @property
    def backbone_id(self) -> str:
        """Weights are named by their digest, so a model means the same from the hub as from a folder."""
        features = self.config.class_features
        weights = self.weight_digests.get(features.model, "own backbone")
        return f"{features.facet} at {features.size} px of {weights[:16]}"

    @functools.cached_property
    def blank_features(self) -> PhotoFeatures:
        """Zeros in the shapes of a photo's."""
        return PhotoFeatures(
            *self.extractor.program.blank_output(self.extractor.prepare(np.zeros((1, 1, 3), np.uint8)))
        )

    def features_from(self, leaves: Sequence[np.ndarray]) -> PhotoFeatures:
        blanks, structure = jax.tree.flatten(self.blank_features)  # Another machine may have chosen another precision.
        return jax.tree.unflatten(
            structure, [np.asarray(x, like.dtype) for x, like in zip(leaves, blanks, strict=True)]
        )

    def load(self) -> None:
        """Reads all weights now, and so refuses those that do not fit."""
        _ = self.extractor, self.drawer

    def check(self, model: ClassModel, described: bool = False) -> ClassModel:
        """Refuses a model of other features. Those that the caller computed have no name, and are taken on trust."""
        method, backbone = self.config.relevance.method, model.backbone if described else self.backbone_id
        if model.backbone not in ("", backbone) or (model.method == "principal") != (method == "principal"):
            raise UsageError(
                f"the class model was fitted to another backbone ({model.method}, {model.backbone}) than these "
                f"settings use ({method}, {backbone}); use its preset, or fit it again"
            )
        return jax.device_get(model)

    def fitting(self, described: bool = False) -> list[Stage]:
        """Stages that give each group its model. Members that are `described` bring their features."""
        fit = functools.partial(self._fit_groups, "" if described else self.backbone_id)
        return [on_host(self.read), *([] if described else [self.devices.stage(self.describe)]), fit]

    def segmenting(self, described: bool = False) -> list[Stage]:
        """Gives each wanted member its `result`, and drops the others. Crops cannot be `described`."""
        looks_closer = self.config.close_up or self.config.small_object
        return [
            *([] if described else [self._compile_meanwhile]),
            *self.fitting(described),
            lambda jobs: (job for job in jobs if job.value.wanted),
            self.devices.stage(self.segment),
            on_host(self.finish),
            *([on_host(self._frame), self.devices.stage(self._look_closer)] if looks_closer and not described else []),
            reopen,
            *([on_host(self.draw)] if self.drawer else []),
        ]

    def warm_up(self) -> None:
        """Compiles every stage now, so that the next call is not slowed by it."""
        group, noise = Group(sample=9), np.random.default_rng(0).integers(256, size=(9, 64, 64, 3), dtype=np.uint8)
        list(stream((Member(group, pixels) for pixels in noise), *self.segmenting()))

    def read(self, member: Member) -> Member | Ready:
        is_wanted_empty = member.group.left_over and not member.marks
        if self.memory is not None and not is_wanted_empty and (known := self.memory.get(member.source)):
            member.features = known[1]
            return self._prepare(member, known[0])
        member.features = member.recall() if member.recall else member.features
        self._prepare(member, read_photo(member.source, WORKING_PIXELS))
        if not all(np.isfinite(array).all() for array in jax.tree.leaves(member.features)):
            raise ImageError("its features are not finite")
        is_blank = max(map(np.ptp, cv2.split(resize(member.square, (64, 64))))) <= _BLANK_RANGE
        if member.marks or not (is_blank or is_wanted_empty):
            return member
        is_absent = self.config.relevance.absent_below or is_wanted_empty  # The paper's method calls nothing absent.
        member.result = Result("absent" if is_absent else "ok", member.photo.shape)
        return Ready(member)

    def describe(self, members: list[Member]) -> list[Member]:
        new = [member for member in members if not member.features]
        for member, patches in zip(new, self.extractor.program.on_device([m.inputs for m in new]), strict=True):
            member.inputs, member.features = {}, PhotoFeatures(*patches)
            if self.memory is not None and member.source:
                self.memory[member.source] = member.photo, member.features
        if new and not next(self._batches) % _BATCHES_A_TRIM:
            release_freed_memory()
        return members

    def fit(self, members: Sequence[Member]) -> ClassModel:
        batches = [batch for (batch,) in in_fit_batches(self.devices, members)]
        with self.devices.default():
            model = jax.device_get(fit_batches(batches, self.config.relevance))
        if model.residual > TOLERANCE:
            log.warning("A group has no clear first direction (residual %.1e); check its masks.", model.residual)
        return model

    def segment(self, members: list[Member]) -> list[Member]:
        if self._compiled:
            self._compiled.result()
        for has_hints in (False, True):
            alike = [member for member in members if (member.hints is not None) == has_hints]
            for program in (self.segmenter, self._retry):
                for member, found in zip(alike, program([*map(self.segmenter_input, alike)]), strict=True):
                    member.found = found
                alike = [member for member in alike if not self._converged(member.found)]
        for member in members:
            member.features = None
        return members

    def segmenter_input(self, member: Member) -> tuple[Any, ...]:
        assert member.group.model and member.features
        model = dataclasses.replace(member.group.model, backbone="")  # Or each name would compile the program anew.
        for_class, for_graph = member.features
        return (
            model,
            PhotoFeatures(for_class._replace(attention=None, cues=None), for_graph),
            member.square,
            member.hints,
        )

    def finish(self, member: Member) -> Member:
        """On the host: the verdict, GrabCut if it is the refiner, and the outline of a large photo."""
        member.result = self._result(member.photo, member.square, member.found, member.marks)
        return member

    def draw(self, member: Member) -> Member:
        member.result = self.drawer.draw(member.photo.pixels, member.result) if self.drawer else member.result
        return member

    def with_objects(self, result: Result, photo: Photo, mask: Mask) -> Result:
        """The result of a mask that the user gave, with all that tells its objects apart."""
        ((patches, _),) = self.extractor.program.single([self.extractor.prepare(photo.pixels)])
        with self.devices.default():
            looks = folding.unfolded(np.asarray(jax.jit(looks_of)(patches.features)), patches.true_grid)
        result = dataclasses.replace(result, looks=looks, square=resize(photo.pixels, (self.config.refine.size,) * 2))
        if self.drawer:
            given = dataclasses.replace(result, marks=Marks(photo.shape, (Region.of(mask),)))
            return dataclasses.replace(result, objects=self.drawer.draw(photo.pixels, given).objects)
        return result

    def _prepare(self, member: Member, photo: Photo) -> Member:
        member.photo, member.square = photo, resize(photo.pixels, (self.config.refine.size,) * 2)
        member.inputs = {} if member.features else self.extractor.prepare(photo.pixels)
        member.hints = member.hints or (hints_of(member.marks) if member.group.has_marks else None)
        return member

    def _fit_groups(self, backbone: str, jobs: Iterable[Job]) -> Generator[Job]:
        for group, members in itertools.groupby(jobs, lambda job: job.value.group):
            sample = list(itertools.islice(members, group.sample + group.further if group.model is None else 0))
            group.unread = [job.name for job in sample if job.error] if sample else group.unread
            if any(job.is_open for job in sample):
                group.model = self._model(group, backbone, sample)
            # Each photo is let go as it is passed on, and not when its group ends.
            for job in itertools.chain(map(sample.pop, [0] * len(sample)), members):
                if job.is_open and group.model is None:  # With no usable sample, the first usable photo stands in.
                    group.model = group.prior or self.fit([job.value])
                yield job

    def _model(self, group: Group, backbone: str, first: Sequence[Job]) -> ClassModel:
        members = [job.value for job in first if job.is_open]
        sample = [job.value for job in first[: group.sample] if job.is_open] or members
        group.prior = model = group.prior or dataclasses.replace(self.fit(sample), backbone=backbone)
        if teachers := [member for member in members if member.lessons]:
            model = self.teacher.taught(model, sample, teachers)
        attended = (member.features.for_class.attention for member in sample if member.features and not teachers)
        if (gists := [fetched(attention.gist) for attention in attended if attention]) and is_mixed(gists):
            log.warning("%s%s", f"{group.name}: " * bool(group.name), _SEVERAL_KINDS)
        elif sharing(model) < 0.5:
            log.warning("%s%s", f"{group.name}: " * bool(group.name), _NOTHING_SHARED)
        return model

    def _results(self, members: list[Member]) -> list[Result]:
        return [member.result for member in stream(members, self.devices.stage(self.segment), on_host(self.finish))]

    def _result(self, photo: Photo, square: Pixels, found: Segmentation, marks: Marks | None) -> Result:
        if not (np.isfinite(found.presence) and np.isfinite(found.residual)):
            return Result("failed", error="the features are not finite; check the backbone")
        if not self._converged(found):
            return Result("failed", error=f"the cut did not converge (residual {found.residual:.1e}); raise cut.steps")
        scores = float(found.presence), float(found.residual)
        result = Result(
            "absent", photo.shape, *scores, **found.steps(), certainty=float(found.certainty), square=square
        )
        if marks and any(mark.keep and not isinstance(mark, Stroke | Region) for mark in marks.marks):
            result = dataclasses.replace(result, presence=1.0)
        if result.presence < self.config.relevance.absent_below or (marks and marks.is_whole):
            blank = np.zeros(square.shape[:2], np.float32)
            return dataclasses.replace(result, refined=blank).obeying(marks) if marks else result
        refiner = self._refiner
        refined = refiner.function(square, result.coarse) if isinstance(refiner, HostRefiner) else found.refined
        soft = np.clip(np.asarray(refined, np.float32), 0, 1)
        soft = tidied(soft, result.coarse) if self._network else soft
        # Plain interpolation shows no steps until a pixel of the refiner spans some four of the photo a side.
        if self._snaps and photo.shape[0] * photo.shape[1] > 16 * soft.size:
            soft = snap_to_edges(soft, photo.pixels)
        result = dataclasses.replace(result, status="ok", refined=soft)
        return result.obeying(marks) if marks else result

    def _frame(self, member: Member) -> Member | Ready:
        """A photo that needs no closer look takes no place in a batch of those."""
        member.crops = []
        for window in close_up.windows(member.photo, member.result, self.config):
            crop = Member(
                member.group, b"", hints=member.hints and close_up.crop_hints(member.hints, member.photo, window)
            )
            member.crops.append((window, self._prepare(crop, close_up.crop(member.photo, window))))
        return member if member.crops else Ready(member)

    def _look_closer(self, members: list[Member]) -> list[Member]:
        """Finer outlines of small objects. Presence and certainty stay those of the whole photo."""
        crops, size = [crop for member in members for _, crop in member.crops], self.devices.batch_size
        for start in range(0, len(crops), size):
            self.segment(self.describe(crops[start : start + size]))
        for member in members:
            closer = [(window, self.finish(crop).result) for window, crop in member.crops]
            member.result, member.crops = close_up.pasted_back(member.photo, member.result, closer), []
        return members

    def _compile_meanwhile(self, jobs: Iterable[Job]) -> Generator[Job]:
        """The segmenter is the slowest to compile, and needs only the shapes of the features."""
        with ThreadPoolExecutor(1) as pool:
            for job in jobs:
                self._compiled = self._compiled or pool.submit(self.compile_segmenter, job.value.group.has_marks)
                yield job

    def compile_segmenter(self, has_marks: bool) -> None:
        member = self._prepare(Member(Group(has_marks=has_marks), b""), Photo(np.zeros((1, 1, 3), np.uint8), (1, 1)))
        member.features = self.blank_features
        vector, number = np.zeros(member.features.for_class.features.shape[-1], np.float32), np.zeros((), np.float32)
        fields: list[Any] = [*[vector] * 3, *[number] * 3, self.config.relevance.method]
        member.group.model = ClassModel(*fields)
        self.segmenter([self.segmenter_input(member)])

    def _converged(self, found: Segmentation) -> bool:
        return bool(found.residual <= self.config.cut.tolerance)

    def _program(self, config: CosegConfig) -> Program:
        def segment(networks: tuple[Any, Any], batch: tuple[Any, ...]) -> Segmentation:
            heads, network = networks
            refiner = network or self._refiner
            on_device = None if isinstance(refiner, HostRefiner) else refiner
            return jax.vmap(functools.partial(segment_photo, config=config, refiner=on_device, heads=heads))(*batch)

        networks = self._heads if config.cut.trim else None, self._network
        return Program(segment, networks, self.devices, config if self.is_built_in else None)
