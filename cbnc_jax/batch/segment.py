"""A folder of photos to a folder of masks, resumably, in one process or many, on one machine or several."""

import functools
import itertools
import math
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from cbnc_jax.batch.outputs import Worker
from cbnc_jax.batch.segmenting import Segmenting, SegmentOptions, split_settled
from cbnc_jax.coseg.deferred import Loadable, for_workers
from cbnc_jax.errors import log
from cbnc_jax.io.collection import Collection
from cbnc_jax.report.gallery import FIRST_PAGE
from cbnc_jax.runtime import workers
from cbnc_jax.runtime.folder_run import Destination, Row
from cbnc_jax.runtime.runner import Job

_PLANNED_AT_ONCE = 2048
_PIECE = 512  # The most photos that a worker is given at a time.


def segment_folder(
    images: str | Path | Collection, to: Destination, method: Loadable, options: SegmentOptions | None = None
) -> list[Row]:
    """Brings the folder up to date, and returns its rows. `images` is a folder, a photo, `tfds:NAME`, or groups."""
    segmenting = Segmenting(images, to, method, options or SegmentOptions())
    run, leads = segmenting.run, to.processes.leads
    with run.writing(segmenting.manifest()):
        if leads:
            segmenting.photos.fetch()
        segmenting.sort()
        share = to.processes.share(segmenting.photos.groups, smallest_piece=10 * method.config.relevance.sample)
        later = _deferred(segmenting, share)
        settled, fresh = split_settled(segmenting.plan({name: share[name] for name in share if name not in later}))
        settled += run.plan_missing(**segmenting.wanted)
        if leads:
            segmenting.announce(bool(fresh or later))
        run.say_plans()
        to.processes.wait_for_all()
        if segmenting.options.sample:
            method.pipeline.warm_up()
        start = time.perf_counter()
        run.complete("Following corrections", settled, render=segmenting.render_correction)
        settled = []
        if total := len(fresh) + sum(map(len, later.values())):
            _segment(segmenting, itertools.chain(fresh, _planned(segmenting, later, settled)), total)
        run.note_plans()
        run.complete("Following corrections", settled, render=segmenting.render_correction)
        run.gather()
        rows = segmenting.rows()
        if leads:
            segmenting.write_summaries(rows)
            if segmenting.sorting:
                segmenting.sorting.clear()
            run.conclude(rows, to.out / FIRST_PAGE)
            if segmenting.options.sample:
                log.info(segmenting.estimate(time.perf_counter() - start))
    return rows


def _deferred(segmenting: Segmenting, share: dict[str, list[str]]) -> dict[str, list[str]]:
    """Groups that are new to a large run are planned as their turn comes, so that its first masks come at once.

    Not if one of their photos may be a corrected one under a new name, since that would teach its group.
    """
    new = {name: paths for name, paths in share.items() if not any(path in segmenting.run.journal for path in paths)}
    is_large = segmenting.run.to.processes.count == 1 and sum(map(len, new.values())) > _PLANNED_AT_ONCE
    return new if is_large and not segmenting.run.corrections.settle() else {}


def _planned(segmenting: Segmenting, share: dict[str, list[str]], settled: list[Job]) -> Iterator[Job]:
    """The same jobs, a few at a time. Those that need no model are added to `settled` instead."""
    for name, paths in share.items():
        paths = [*dict.fromkeys([*segmenting.basis(name).sample, *paths])]
        for start in range(0, len(paths), _PIECE):
            own, fresh = split_settled(segmenting.plan({name: paths[start : start + _PIECE]}))
            settled += own
            yield from fresh


def _segment(segmenting: Segmenting, jobs: Iterable[Job], total: int) -> None:
    """Stores the results of that many jobs, with workers where they pay."""
    pipeline, options, run = segmenting.pipeline, segmenting.options, segmenting.run
    devices = pipeline.devices.all
    method = None if options.sample or segmenting.sorting else for_workers(segmenting.method, devices[0].platform)
    if method and (seats := workers.seats(devices, options.workers, total)):
        log.info("Workers: %d.", len(seats))
        start = functools.partial(Worker, method, segmenting.outputs, run.folder.scratch)
        pieces = _pieces(segmenting, jobs, min(_PIECE, math.ceil(total / 4 / len(seats))))
        run.complete("Segmenting", (), lambda _: workers.in_workers(start, pieces, seats), render=None, total=total)
    else:
        members = itertools.chain.from_iterable(_pieces(segmenting, jobs, _PLANNED_AT_ONCE, 1))
        run.complete("Segmenting", members, *pipeline.segmenting(), render=segmenting.outputs.of_member, total=total)


def _pieces(segmenting: Segmenting, jobs: Iterable[Job], most: int, least: int | None = None) -> Iterator[list[Job]]:
    """Members of whole groups where they fit, and else of a part of a group, after the photos of its model."""
    piece: list[Job] = []
    for name, own in itertools.groupby(jobs, lambda job: job.facts["group"]):
        group = segmenting.group(name)
        while part := [*itertools.islice(own, max(most, 3 * group.sample))]:
            piece += segmenting.members(name, group, part)
            if len(piece) >= (least or most / 2):
                yield piece
                piece = []
    yield from [piece] * bool(piece)
