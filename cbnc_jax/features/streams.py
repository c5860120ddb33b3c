"""Lazy, ordered, bounded parallelism: the pieces that a streaming pipeline is made of."""

import collections
import itertools
import os
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

In = TypeVar("In")
Out = TypeVar("Out")


def usable_cores() -> int:
    """A scheduler such as SLURM may grant fewer cores than the machine has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def parallel_map(
    function: Callable[[In], Out], items: Iterable[In], workers: int, ahead: int | None = None
) -> Generator[Out]:
    """`map` on threads, in order, with at most `ahead` results under way or waiting."""
    pending: collections.deque[Future[Out]] = collections.deque()
    pool = ThreadPoolExecutor(workers)
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            while pending and (pending[0].done() or len(pending) >= (ahead or 2 * workers)):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def chunked(items: Iterable[In], size: int) -> Iterator[list[In]]:
    remaining = iter(items)
    while chunk := list(itertools.islice(remaining, size)):
        yield chunk
