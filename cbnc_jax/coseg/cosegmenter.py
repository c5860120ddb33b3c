"""Co-segmentation from Python."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike

from cbnc_jax.coseg.class_model import ClassModel
from cbnc_jax.coseg.members import Group, Member
from cbnc_jax.coseg.pipeline import WORKING_PIXELS, Pipeline
from cbnc_jax.coseg.segment import PhotoFeatures, Result
from cbnc_jax.coseg.settings import CosegConfig, preset_config
from cbnc_jax.errors import ImageError, UsageError, log, naming
from cbnc_jax.features.extractor import Backbone, Patches
from cbnc_jax.io.collection import sample_first
from cbnc_jax.io.examples import marks_of
from cbnc_jax.io.images import ImageSource, read_photo, several
from cbnc_jax.refine.refiner import Refiner
from cbnc_jax.runtime.runner import Job, on_host, run, stream

SINGLE_PHOTO = "A single photo shares nothing with another, so its mask is of its most salient object."

Given = Iterable[PhotoFeatures | ArrayLike] | None
Examples = Mapping[int, Any] | None


class Cosegmenter:
    """Finds the object that photos share. Photos are paths, PIL images or arrays, of any sizes.

    With `features`, no network is loaded. They are an array [rows, columns, d] for each photo, or from `describe`.

    `examples` say what is meant, by a photo's index: a mask, a box `(left, top, right, bottom)`, a point `(x, y)`,
    `{"point": (x, y), "keep": False}` for "not this", or a list of these.

    Args:
        config: A preset's name, or settings from `load_config`.
        backbone: Your own features, in place of the ViTs.
        refiner: Your own third step.
        device: `cpu`, `gpu` or `tpu`; all local devices of that kind are used. By default, the best there is.
    """

    def __init__(
        self,
        config: str | CosegConfig = "default",
        *,
        backbone: Backbone | None = None,
        refiner: Refiner | None = None,
        device: str | None = None,
    ) -> None:
        self.config = preset_config(config) if isinstance(config, str) else config
        self.pipeline = Pipeline(self.config, device, backbone, refiner)

    def __call__(
        self, images: Iterable[ImageSource], features: Given = None, examples: Examples = None
    ) -> list[Result]:
        """A result for each photo of one group, in order. A file that cannot be read has status `failed`."""
        jobs = list(_jobs(group := Group(), several(images), features))
        if len(jobs) == 1 and not examples:
            log.warning(SINGLE_PHOTO)
        order = self._order(group, jobs, examples or {})
        results = list(self._segment([jobs[index] for index in order], features is not None))
        return [results[place] for place in np.argsort(order)]

    def fit(self, images: Iterable[ImageSource], features: Given = None, examples: Examples = None) -> ClassModel:
        """What one group has in common, for `stream`."""
        jobs = list(_jobs(group := Group(), several(images), features))
        order = self._order(group, jobs, examples or {})
        sample = [jobs[index] for index in order[: group.sample + group.further]]
        for job in run(sample, *self.pipeline.fitting(features is not None)):
            if job.error:
                log.warning("%s: %s", job.name, _result(job).error)
        if group.model is None:
            raise ImageError("there is nothing to fit a class model to; give photos that are readable and not blank")
        return group.model

    def stream(self, images: Iterable[ImageSource], model: ClassModel, features: Given = None) -> Iterator[Result]:
        """A result for each photo, in order, reading only a few batches ahead."""
        group = Group(self.pipeline.check(model, features is not None))
        return self._segment(_jobs(group, several(images), features), features is not None)

    def describe(self, images: Iterable[ImageSource]) -> list[PhotoFeatures]:
        """The networks' features of each photo, to pass as `features` under any settings of the later steps."""
        extractor = self.pipeline.extractor
        prepare = on_host(lambda image: extractor.prepare(read_photo(image, WORKING_PIXELS).pixels))
        return [PhotoFeatures(*patches) for patches in stream(several(images), prepare, extractor.program.stage)]

    def _order(self, group: Group, jobs: list[Job], examples: Mapping[int, Any]) -> list[int]:
        """The sample, then the further photos that teach, then the rest. Gives the photos their marks."""
        if not isinstance(examples, Mapping):
            raise UsageError("examples maps a photo's index to its mask, box or point, as in {0: (120, 80)}")
        for index, example in examples.items():
            where = f"examples[{index!r}]"
            if not (isinstance(index, int | np.integer) and 0 <= index < len(jobs)):
                raise UsageError(f"{where}: names no photo; their indices run from 0 to {len(jobs) - 1}")
            with naming(where):
                jobs[index].value.marks = marks_of(example, read_photo(jobs[index].value.source, 1).shape, where)
        size, marked = self.config.relevance.sample, [index for index, job in enumerate(jobs) if job.value.marks]
        order = sample_first([job.name for job in jobs], size)
        teachers = [marked[n] for n in sample_first([jobs[index].name for index in marked], size)[:size]]
        for index in teachers:
            jobs[index].value.lessons = [jobs[index].value.marks]
        group.sample, group.further, group.has_marks = size, len({*teachers} - {*order[:size]}), bool(marked)
        return list(dict.fromkeys([*order[:size], *teachers, *order]))

    def _segment(self, jobs: Iterable[Job], described: bool) -> Iterator[Result]:
        if described and self.config.close_up:
            raise UsageError("a close-up needs features of its crop, which were not given; set close_up to false")
        return map(_result, run(jobs, *self.pipeline.segmenting(described)))


def _jobs(group: Group, images: Iterable[ImageSource], features: Given) -> Iterator[Job]:
    shapes = set()
    given: Any
    for index, (image, given) in enumerate(itertools.zip_longest(images, () if features is None else features)):
        if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((image, given))):
            raise UsageError(
                "a Cosegmenter returns NumPy arrays, so it has no gradient and cannot be traced; "
                "use the pure functions, such as class_relevance and biased_cut"
            )
        if features is not None:
            if image is None or given is None:
                raise UsageError("the numbers of photos and of their features differ; give an array for each photo")
            given = given if isinstance(given, PhotoFeatures) else PhotoFeatures(*[Patches(np.asarray(given))] * 2)
            shapes.add(shape := given.for_class.features.shape)
            if len(shape) != 3 or len(shapes) > 1:
                raise UsageError(f"features {index} have shape {shape}; all need the same [rows, columns, d]")
        yield Job(Member(group, image, given), str(image if isinstance(image, str | os.PathLike) else index))


def _result(job: Job) -> Result:
    if job.error and not isinstance(job.value.source, str | os.PathLike | bytes):
        raise job.error  # A bad array is the caller's mistake, not one bad file among many.
    return Result("failed", error=str(job.error)) if job.error else job.value.result
