"""Settings that hold for a whole process, and that only commands therefore make. Imports no JAX."""

import atexit
import ctypes
import gc
import os
import platform

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -2, -4, -8
_HAS_GLIBC = platform.libc_ver()[0] == "glibc"
_THREAD_HEAP = 64 << 20  # With this much padding, glibc keeps a thread's heap when it empties.

keeps_traces = False
cores: int | None = None  # A worker's share of them.


def keep_traces() -> None:
    """For a process that runs no code but this package's. A trace on disk knows nothing of a patched function."""
    global keeps_traces
    keeps_traces = True


def share_the_gpu() -> None:
    """JAX would take three quarters of its memory at once, and leave none for workers or for other programs."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def keep_freed_memory() -> None:
    """On a CPU, XLA frees its scratch space after every call. Left alone, glibc then has the kernel clear it anew.

    For a convolution that can take as long as the arithmetic. Call this before JAX is imported.
    """
    if _HAS_GLIBC:
        for option, value in ((_M_TOP_PAD, _THREAD_HEAP), (_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, -1)):
            ctypes.CDLL(None).mallopt(option, value)


def share_one_heap() -> None:
    """A training step's scratch space outgrows a thread's own heap, and would be mapped and cleared for every step."""
    if _HAS_GLIBC:
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def release_freed_memory() -> None:
    """Each thread has a heap of its own, and what is free in one is of no use to the others."""
    if _HAS_GLIBC:
        ctypes.CDLL(None).malloc_trim(0)


def collect_seldom() -> None:
    """The objects that importing JAX and tracing make live to the end, and Python would walk them all many times."""
    gc.set_threshold(10_000, 20, 50)
    atexit.register(gc.freeze)
