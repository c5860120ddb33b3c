"""The one streaming executor: read -> describe -> fit -> segment -> finish, all at once and in bounded memory.

Batches run on across the ends of groups, so small groups fill them too. Only a group's sample waits for its model.
"""

import contextlib
import dataclasses
import functools
import itertools
import os
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import cv2
import numpy as np

from cbnc_jax.coseg.class_model import ClassModel
from cbnc_jax.coseg.close_up import look_closer
from cbnc_jax.coseg.result import Result
from cbnc_jax.coseg.segment import Segmentation
from cbnc_jax.coseg.stages import Description, Stages
from cbnc_jax.errors import ImageError
from cbnc_jax.features.streams import chunked, parallel_map, usable_cores
from cbnc_jax.io.images import ImageSource, Photo, read_photo
from cbnc_jax.io.pixels import resize

# Enough for every network and for the outline. A phone's JPEG decodes to it at a quarter of its side.
WORKING_PIXELS = 750_000

# A photo whose thumbnail spans no more grey levels than this shows nothing. A ViT would still find "structure".
_BLANK_RANGE = 5


class Entry(NamedTuple):
    """`tag` comes back with the result. A photo that is not `wanted` only helps to fit the model."""

    source: ImageSource
    tag: Any = None
    wanted: bool = True


@dataclasses.dataclass(eq=False)
class Group:
    """Without a `model`, one is fitted to the first `sample` entries, and stored here."""

    entries: Iterable[Entry]
    model: ClassModel | None = None
    sample: int = 0


class Outcome(NamedTuple):
    entry: Entry
    photo: Photo | None
    result: Result


@dataclasses.dataclass
class _Work:
    """A photo on its way. One that is unreadable or blank gets its `result` at once, and the stages pass it by."""

    group: Group
    entry: Entry
    photo: Photo | None = None
    prepared: Any = None
    description: Description | None = None
    model: ClassModel | None = None
    segmentation: Segmentation | None = None
    result: Result | None = None


class Executor:
    def __init__(self, stages: Stages) -> None:
        self.stages = stages
        self._cores = usable_cores()
        self._ahead = 2 * max(stages.batch_size, self._cores)
        # Two batches in flight hide the transfers of an accelerator, and the gaps between a CPU's kernels.
        self._device_workers = max(2, self._cores // 2) if stages.devices[0].platform == "cpu" else 2

    def segment(self, groups: Iterable[Group]) -> Generator[Outcome]:
        """An outcome for each wanted entry, in order."""
        with contextlib.ExitStack() as stack:
            # The slowest stage to compile, beside the compiling and the first batches of those before it.
            compiled = stack.enter_context(ThreadPoolExecutor(1)).submit(self.stages.compile_segmenter)
            wanted = (work for work in self._modelled(groups, stack) if work.entry.wanted)
            segmented = self._on_device(functools.partial(self._segment, compiled), wanted, stack)
            finished = self._on_host(self._finish, segmented, stack)
            if self.stages.config.close_up:
                finished = self._on_device(self._look_closer, finished, stack)
            for work in finished:
                assert work.result is not None
                yield Outcome(work.entry, work.photo, work.result)

    def fit(self, groups: Iterable[Group]) -> Generator[tuple[Entry, Result | None]]:
        """Gives each group its model. Yields each entry, with a result if it could not be used."""
        with contextlib.ExitStack() as stack:
            for work in self._modelled(groups, stack):
                yield work.entry, work.result

    def _modelled(self, groups: Iterable[Group], stack: contextlib.ExitStack) -> Iterator[_Work]:
        works = (_Work(group, entry) for group in groups for entry in group.entries)
        read = self._on_host(self._read, works, stack)
        for group, members in itertools.groupby(self._on_device(self._describe, read, stack), lambda work: work.group):
            sample = list(itertools.islice(members, group.sample if group.model is None else 0))
            if any(work.description for work in sample):
                group.model = self.stages.fit([work.description for work in sample if work.description])
            for work in itertools.chain(_drain(sample), members):
                if work.description:
                    # If nothing in the sample could be read, the first photo that can be stands in for it.
                    work.model = group.model = group.model or self.stages.fit([work.description])
                yield work

    def _on_host(
        self, stage: Callable[[_Work], _Work], works: Iterable[_Work], stack: contextlib.ExitStack
    ) -> Iterator[_Work]:
        return stack.enter_context(contextlib.closing(parallel_map(stage, works, self._cores, self._ahead)))

    def _on_device(
        self, stage: Callable[[list[_Work]], None], works: Iterable[_Work], stack: contextlib.ExitStack
    ) -> Iterator[_Work]:
        def run(batch: list[_Work]) -> list[_Work]:
            stage([work for work in batch if work.prepared or work.description])
            return batch

        batches = parallel_map(run, chunked(works, self.stages.batch_size), self._device_workers)
        return itertools.chain.from_iterable(stack.enter_context(contextlib.closing(batches)))

    def _read(self, work: _Work) -> _Work:
        try:
            work.photo = read_photo(work.entry.source, WORKING_PIXELS)
        except ImageError as error:
            if not isinstance(work.entry.source, str | os.PathLike | bytes):
                raise  # A bad array is the caller's mistake, not one bad file among many.
            work.result = Result("failed", error=str(error))
            return work
        prepared = _, image = self.stages.prepare(work.photo)
        if max(map(np.ptp, cv2.split(resize(image, (64, 64))))) <= _BLANK_RANGE:
            work.result = self.stages.empty_result(work.photo)
        else:
            work.prepared = prepared
        return work

    def _describe(self, works: list[_Work]) -> None:
        for work, description in zip(works, self.stages.describe([work.prepared for work in works]), strict=True):
            work.prepared, work.description = None, description

    def _segment(self, compiled: Future[None], works: list[_Work]) -> None:
        compiled.result()
        pairs = [(work.model, work.description) for work in works if work.model and work.description]
        for work, segmentation in zip(works, self.stages.segment(pairs), strict=True):
            work.segmentation = segmentation

    def _finish(self, work: _Work) -> _Work:
        if work.photo and work.description and work.segmentation:
            work.result = self.stages.finish(work.photo, work.description.image, work.segmentation)
        return work

    def _look_closer(self, works: list[_Work]) -> None:
        batch = [(work.model, work.photo, work.result) for work in works if work.model and work.photo and work.result]
        for work, result in zip(works, look_closer(self.stages, batch), strict=True):
            work.result = result


def _drain(works: list[_Work]) -> Iterator[_Work]:
    """Lets go of each photo as it is passed on, rather than when the group ends."""
    while works:
        yield works.pop(0)
