"""The one runner: jobs stream through stages, in order, with all stages at work at once and in bounded memory."""

import collections
import contextlib
import copy
import dataclasses
import os
import sys
import types
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Any, NamedTuple

from tqdm import tqdm

from cbnc_jax.errors import ImageError, log
from cbnc_jax.runtime import tuning
from cbnc_jax.store.cache import Cache


@dataclasses.dataclass(eq=False)
class Job:
    """Each stage replaces `value`. One that raises an `ImageError` fails this job alone, and the rest pass it by.

    `key` changes whenever the result would. `facts` go into the journal with it, under `name`.
    """

    value: Any
    name: str = ""
    key: str | None = None
    facts: dict[str, Any] = dataclasses.field(default_factory=dict)
    error: ImageError | None = None
    is_ready: bool = False

    @property
    def is_open(self) -> bool:
        return self.error is None and not self.is_ready


class Ready(NamedTuple):
    """What a host stage returns when the stages up to the next `reopen` have nothing to add."""

    value: Any


Stage = Callable[[Iterable[Job]], Generator[Job]]


def run(jobs: Iterable[Job], *stages: Stage, label: str = "", total: int | None = None) -> Generator[Job]:
    """Yields every job, done or failed. With a `label`, it shows progress. Closing it stops all stages.

    The stages work on copies of a list's jobs, so that the list does not keep the pixels of each alive.
    """
    if isinstance(jobs, list):
        total = len(jobs) if total is None else total
        jobs = (dataclasses.replace(job, value=copy.copy(job.value)) for job in jobs)
    with contextlib.ExitStack() as stack:
        bar = stack.enter_context(progress_bar(label, total))
        for stage in stages:
            jobs = stack.enter_context(contextlib.closing(stage(jobs)))
        for job in jobs:
            bar.update()
            yield job


def stream(values: Iterable[Any], *stages: Stage, label: str = "", total: int | None = None) -> Iterator[Any]:
    """As `run`, for values that need no key and must not fail."""
    for job in run(map(Job, values), *stages, label=label, total=total):
        if job.error:
            raise job.error
        yield job.value


def reopen(jobs: Iterable[Job]) -> Generator[Job]:
    """The stage from which jobs that were `Ready` take part again."""
    for job in jobs:
        job.is_ready = False
        yield job


def on_host(function: Callable[[Any], Any], workers: int | None = None) -> Stage:
    """From a job's value to its next, on all cores."""
    return each_job(lambda job: function(job.value), workers)


def each_job(function: Callable[[Job], Any], workers: int | None = None) -> Stage:
    """As `on_host`, for a function that needs the job's name or key too."""

    def attempt(job: Job) -> Job:
        if job.is_open:
            try:
                value = function(job)
                job.value, job.is_ready = (value.value, True) if isinstance(value, Ready) else (value, False)
            except ImageError as error:
                job.error = ImageError(str(error))  # Without its traceback, which holds on to the pixels.
        return job

    return lambda jobs: parallel_map(attempt, jobs, workers)


def in_batches(function: Callable[[list[Any]], Iterable[Any]], size: int, workers: int) -> Stage:
    """From the values of `size` open jobs to their next. Jobs that pass by take no place in a batch."""

    def batches(jobs: Iterable[Job]) -> Iterator[list[Job]]:
        batch, waiting = [], 0
        for job in jobs:
            batch.append(job)
            waiting += job.is_open
            if waiting in (0, size) or len(batch) == 8 * size:
                yield batch
                batch, waiting = [], 0
        yield batch

    def process(batch: list[Job]) -> list[Job]:
        if waiting := [job for job in batch if job.is_open]:
            for job, value in zip(waiting, function([job.value for job in waiting]), strict=True):
                job.value = value
        return batch

    def stage(jobs: Iterable[Job]) -> Generator[Job]:
        with contextlib.closing(parallel_map(process, batches(jobs), workers)) as done:
            for batch in done:
                yield from batch

    return stage


def cached(cache: Cache, what: str, *stages: Stage, names: tuple[str, ...] = ()) -> list[Stage]:
    """`stages` make named arrays. A job whose key the cache has skips them, and gets those of `names`, or else all."""

    def look_up(job: Job) -> Any:
        return job.value if (arrays := cache.get(job.key, *names)) is None else Ready(arrays)

    def keep(job: Job) -> Any:
        cache.put(job.key, job.value)
        return job.value

    def count(jobs: Iterable[Job]) -> Generator[Job]:
        found = collections.Counter[bool]()
        for job in jobs:
            found[job.is_ready] += 1
            yield job
        if found[True]:
            log.info("Up to date already: %d of %d %s.", found[True], found.total(), what)

    return [each_job(look_up), *stages, each_job(keep), count, reopen]


def parallel_map[In, Out](
    function: Callable[[In], Out],
    items: Iterable[In],
    workers: int | None = None,
    pool: Executor | None = None,
    before_closing: Callable[[], None] = lambda: None,
) -> Generator[Out]:
    """`map` in order, with at most two results for each worker under way or waiting. By default they are threads."""
    workers = workers or usable_cores()
    if workers == 1 and pool is None:
        yield from map(function, items)
        return
    pending: collections.deque[Future[Out]] = collections.deque()
    pool = pool or ThreadPoolExecutor(workers)
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            while pending and (pending[0].done() or len(pending) >= 2 * workers):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        before_closing()
        pool.shutdown(cancel_futures=True)


def progress_bar(label: str, total: int | None) -> tqdm:
    """Results come a group at a time, so the rate is that of the whole run. A log file gets a line now and then."""
    lines = types.SimpleNamespace(write=lambda text: log.info("%s", text.strip()) if text.strip() else None)
    plain = {"file": lines, "mininterval": 30, "bar_format": "{desc} {n}/{total}, {rate_noinv_fmt}, {remaining} left"}
    style: Any = {} if sys.stderr.isatty() else plain
    return tqdm(desc=label, total=total, disable=not (label and total), unit="", smoothing=0, miniters=1, **style)


def usable_cores() -> int:
    """A scheduler such as SLURM may grant fewer cores than the machine has."""
    return tuning.cores or (len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)
