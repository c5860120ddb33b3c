"""A configuration bound to its networks and devices: each stage of the pipeline, ready to be called."""

import dataclasses
import functools
import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import UInt8

from cbnc_jax.coseg import principal
from cbnc_jax.coseg.batches import Batch
from cbnc_jax.coseg.class_model import ClassModel
from cbnc_jax.coseg.fitting import fit_batches
from cbnc_jax.coseg.result import Result
from cbnc_jax.coseg.segment import Segmentation, segment_photo
from cbnc_jax.coseg.settings import CosegConfig
from cbnc_jax.errors import UsageError
from cbnc_jax.features.backbone import Backbone
from cbnc_jax.features.devices import BatchProgram, batch_size_for, stack_padded
from cbnc_jax.features.extractor import Extractor, Patches
from cbnc_jax.features.streams import chunked
from cbnc_jax.io.images import Photo
from cbnc_jax.io.pixels import resize
from cbnc_jax.refine.crf import crf_refine
from cbnc_jax.refine.enlarge import snap_to_edges
from cbnc_jax.refine.grabcut import grabcut_refiner
from cbnc_jax.refine.refiner import HostRefiner, Refiner, upsample
from cbnc_jax.refine.settings import RefineConfig

log = logging.getLogger(__name__)

_FIT_BATCH = 8


class Description(NamedTuple):
    """All that the later stages need of a photo."""

    for_class: Patches
    for_graph: Patches
    image: UInt8[np.ndarray, "H W 3"]


class Stages:
    def __init__(
        self,
        config: CosegConfig,
        devices: Sequence[jax.Device],
        backbone: Backbone | None = None,
        refiner: Refiner | None = None,
    ) -> None:
        self.config, self.devices = config, devices
        self.batch_size = batch_size_for(devices, config.batch_size)
        features = config.class_features, config.graph_features
        self.extractor = Extractor(features, config.precision, devices, self.batch_size, backbone)
        self._refiner = refiner or _built_in_refiner(config.refine)
        self.has_plug_ins = backbone is not None or refiner is not None
        self._snaps = refiner is None and config.refine.method == "crf"
        self.segmenter, self._segmenter_is_compiled = self._program(config), False
        patient = dataclasses.replace(config.cut, steps=min(4 * config.cut.steps, 1024))
        self._patient_segmenter = self._program(dataclasses.replace(config, cut=patient))

    @property
    def backbone_id(self) -> str:
        """Weights are named by their digest, so a model means the same from the hub as from a folder."""
        features = self.config.class_features
        weights = self.extractor.weight_digests.get(features.model, "own backbone")
        return f"{features.facet} at {features.size} px of {weights[:16]}"

    def identity(self) -> dict[str, Any]:
        """The settings that masks depend on, with weights named by their digest."""
        settings: dict[str, Any] = dataclasses.asdict(self.config) | {"preset": None, "batch_size": None}
        for features in (settings["class_features"], settings["graph_features"]):
            features["model"] = self.extractor.weight_digests.get(features["model"])
        return settings

    def prepare(self, photo: Photo) -> tuple[dict[int, np.ndarray], np.ndarray]:
        """On the host: the networks' inputs, and the refiner's."""
        return self.extractor.prepare(photo.pixels), resize(photo.pixels, (self.config.refine.size,) * 2)

    def describe(self, prepared: Sequence[tuple[dict[int, np.ndarray], np.ndarray]]) -> list[Description]:
        patches = self.extractor.program([inputs for inputs, _ in prepared])
        return [Description(pair[0], pair[1], image) for pair, (_, image) in zip(patches, prepared, strict=True)]

    def fit(self, descriptions: Sequence[Description]) -> ClassModel:
        batches = []
        for chunk in chunked((description.for_class for description in descriptions), _FIT_BATCH):
            features, attention = stack_padded(chunk, _FIT_BATCH)
            valid = np.arange(_FIT_BATCH) < len(chunk)
            batches.append(Batch(*jax.device_put((features, valid, attention), self.devices[0])))
        model = jax.device_get(fit_batches(batches, self.config.relevance))
        if model.residual > principal.TOLERANCE:
            log.warning("A group has no clear first direction (residual %.1e); check its masks.", model.residual)
        return dataclasses.replace(model, backbone=self.backbone_id)

    def check(self, model: ClassModel) -> ClassModel:
        """Refuses a model of other features. One from the pure functions names none, and is taken on trust."""
        if model.backbone not in ("", self.backbone_id) or model.method != self.config.relevance.method:
            raise UsageError(
                f"the class model was fitted to another backbone ({model.method}, {model.backbone}) than these "
                f"settings use ({self.config.relevance.method}, {self.backbone_id}); use its preset, or fit it again"
            )
        return jax.device_get(dataclasses.replace(model, backbone=self.backbone_id))

    def segment(self, pairs: Sequence[tuple[ClassModel, Description]]) -> list[Segmentation]:
        rows = [(model, seen.for_class.features, seen.for_graph.features, seen.image) for model, seen in pairs]
        found = self.segmenter(rows)
        unconverged = [row for row, segmentation in enumerate(found) if not self._converged(segmentation)]
        for row, segmentation in zip(unconverged, self._patient_segmenter([rows[i] for i in unconverged]), strict=True):
            found[row] = segmentation
        return found

    def compile_segmenter(self) -> None:
        """It needs only the shapes of the features, so it need not wait for any."""
        if not self._segmenter_is_compiled:
            inputs, image = self.prepare(Photo(np.zeros((1, 1, 3), np.uint8), (1, 1)))
            for_class, for_graph = (patches.features for patches in self.extractor.program.blank_output(inputs))
            vectors, numbers = np.zeros((3, for_class.shape[-1]), np.float32), np.zeros(3, np.float32)
            model = ClassModel(*vectors, *numbers, method=self.config.relevance.method, backbone=self.backbone_id)  # type: ignore[misc]
            self.segmenter([(model, for_class, for_graph, image)])
            self._segmenter_is_compiled = True

    def finish(self, photo: Photo, image: UInt8[np.ndarray, "H W 3"], found: Segmentation) -> Result:
        """On the host: the verdict, GrabCut if it is the refiner, and the outline of a large photo."""
        if not (np.isfinite(found.presence) and np.isfinite(found.residual)):
            return Result("failed", error="the features are not finite; check the backbone")
        if not self._converged(found):
            return Result("failed", error=f"the cut did not converge (residual {found.residual:.1e}); raise cut.steps")
        result = Result(
            "absent",
            photo.shape,
            float(found.presence),
            float(found.residual),
            relevance=np.asarray(found.relevance),
            seeds=np.asarray(found.seeds),
            coarse=np.asarray(found.coarse),
        )
        if found.presence < self.config.relevance.absent_below:
            return result
        refined = (
            self._refiner.function(image, result.coarse) if isinstance(self._refiner, HostRefiner) else found.refined
        )
        soft = np.clip(np.asarray(refined, np.float32), 0, 1)
        # Plain interpolation shows no steps until a cell of the refiner spans some four pixels a side.
        if self._snaps and photo.shape[0] * photo.shape[1] > 16 * soft.size:
            soft = snap_to_edges(soft, photo.pixels)
        return dataclasses.replace(result, status="ok", refined=soft)

    def empty_result(self, photo: Photo) -> Result:
        """For a blank photo. The paper's method calls nothing absent."""
        return Result("absent" if self.config.relevance.absent_below else "ok", photo.shape)

    def _converged(self, found: Segmentation) -> bool:
        return bool(found.residual <= self.config.cut.tolerance)

    def _program(self, config: CosegConfig) -> BatchProgram:
        on_device = None if isinstance(self._refiner, HostRefiner) else self._refiner
        batched = jax.vmap(functools.partial(segment_photo, config=config, refiner=on_device))
        return BatchProgram(lambda _, batch: batched(*batch), (), self.devices, self.batch_size)


def _built_in_refiner(config: RefineConfig) -> Refiner:
    refiners: dict[str, Refiner] = {
        "crf": functools.partial(crf_refine, config=config.crf),
        "grabcut": grabcut_refiner(config.grabcut),
        "none": upsample,
    }
    return refiners[config.method]
