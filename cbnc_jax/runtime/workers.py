"""More processes on one machine, where one interpreter cannot keep its devices busy. Imports JAX only in them.

Workers compute, and the process that started them alone changes the output folder.
"""

import contextlib
import functools
import logging
import logging.handlers
import multiprocessing
import multiprocessing.forkserver
import os
import signal
import sys
import threading
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, Any, NamedTuple

from tqdm import tqdm

from cbnc_jax.errors import CbncError, UsageError, log
from cbnc_jax.runtime import tuning
from cbnc_jax.runtime.runner import Job, parallel_map

if TYPE_CHECKING:
    import jax

Worker = Callable[[list[Job]], list[Job]]

# Fewer photos than this are done before workers have started.
WORTH_STARTING = 2000

_HOST_BYTES, _GPU_BYTES = 2.5e9, 3e9  # What one needs.
_CORES_ON_CPU = 2  # XLA makes ever less use of each further core.
_MOST_A_GPU = 16

_start: Callable[[], Worker]


class Seat(NamedTuple):
    """A worker's share of the machine."""

    cores: list[int]
    gpu: int | None


def seats(devices: "list[jax.Device]", wanted: int | None, photos: int) -> list[Seat]:
    """For the number of workers that is `wanted`, or else that pays. Empty if this process should do the work."""
    platform = devices[0].platform
    if sys.platform != "linux" or platform == "tpu":  # A TPU serves one process.
        return []
    cores = sorted(os.sched_getaffinity(0))
    if wanted is None:
        limits = [
            len(cores) // _CORES_ON_CPU,
            photos // 128,
            os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / _HOST_BYTES,
        ]
        if platform == "gpu":
            room = sum(
                min((device.memory_stats() or {}).get("bytes_limit", 0) // _GPU_BYTES, _MOST_A_GPU)
                for device in devices
            )
            limits = [len(cores) - 1, room, *limits[1:]]
        wanted = int(min(limits)) * (photos >= WORTH_STARTING)
    return [
        Seat(
            cores[n * len(cores) // wanted : (n + 1) * len(cores) // wanted] or [cores[n % len(cores)]],
            devices[n % len(devices)].local_hardware_id if platform == "gpu" else None,
        )
        for n in range(wanted * (wanted > 1))
    ]


def import_meanwhile(*modules: str) -> None:
    """Workers are forked from one process that has imported these, so they start at once and share that memory."""
    if sys.platform == "linux":
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Its idle threads spin, on the other workers' cores.
        multiprocessing.set_forkserver_preload([*modules])
        multiprocessing.forkserver.ensure_running()


def in_workers(start: Callable[[], Worker], pieces: Iterable[list[Job]], seats: list[Seat]) -> Generator[Job]:
    """Yields what the workers return for the pieces. Each is made by `start`, which must be picklable."""
    import_meanwhile()
    context, said = multiprocessing.get_context("forkserver"), set[str]()
    free, (lifeline, held) = context.SimpleQueue(), context.Pipe(duplex=False)
    for seat in seats:
        free.put(seat)
    pool = ProcessPoolExecutor(len(seats), context, _settle_in, (start, free, lifeline, tuning.keeps_traces))
    try:
        for jobs, warnings in parallel_map(_do, pieces, len(seats), pool, before_closing=held.close):
            for warning in warnings:
                if warning not in said:  # Each worker that has a part of a group says the same of it.
                    log.warning("%s", warning)
                    said.add(warning)
            yield from jobs
    except BrokenProcessPool as error:
        raise CbncError("a worker was killed, perhaps for want of memory; resume with fewer --workers") from error


def _settle_in(start: Callable[[], Worker], free: Any, lifeline: Connection, keeps_traces: bool) -> None:
    import cv2
    import jax

    def leave_with_the_run() -> None:
        with contextlib.suppress(EOFError):
            lifeline.recv()
        os._exit(0)

    global _start
    _start, (cores, gpu), tuning.keeps_traces = start, free.get(), keeps_traces
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=leave_with_the_run, daemon=True).start()
    tuning.keep_freed_memory()
    tuning.collect_seldom()
    cv2.setNumThreads(0)
    tqdm.set_lock(threading.RLock())  # Its own is a semaphore, which would outlast this process.
    tuning.cores = len(cores)
    if gpu is None:
        os.sched_setaffinity(0, cores)  # XLA starts a thread for each.
        jax.config.update("jax_platforms", "cpu")
    else:
        tuning.share_the_gpu()
        jax.config.update("jax_cuda_visible_devices", str(gpu))


@functools.cache
def _worker() -> Worker:
    try:
        return _start()
    except (UsageError, RuntimeError) as error:  # A GPU may be set to serve one process only.
        raise CbncError(f"a worker cannot start ({error}); resume with --workers 1") from error


def _do(jobs: list[Job]) -> tuple[list[Job], list[str]]:
    heard = logging.handlers.BufferingHandler(sys.maxsize)
    log.handlers, log.propagate = [heard], False
    return _worker()(jobs), [record.getMessage() for record in heard.buffer]
