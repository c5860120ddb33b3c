"""How a process treats its memory. The settings hold for the whole process, so only commands make them."""

import atexit
import ctypes
import gc
import platform

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_MAX = -1, -2, -4
_HAS_GLIBC = platform.libc_ver()[0] == "glibc"
_THREAD_HEAP = 64 << 20  # With this much padding, glibc keeps a thread's heap when it empties.


def keep_freed_memory() -> None:
    """On a CPU, XLA frees its scratch space after every call. Left alone, glibc then has the kernel clear it anew.

    For a convolution that can take as long as the arithmetic. Call this before JAX is imported.
    """
    if _HAS_GLIBC:
        for option, value in ((_M_TOP_PAD, _THREAD_HEAP), (_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, -1)):
            ctypes.CDLL(None).mallopt(option, value)


def release_freed_memory() -> None:
    """Each thread has a heap of its own, and what is free in one is of no use to the others."""
    if _HAS_GLIBC:
        ctypes.CDLL(None).malloc_trim(0)


def collect_seldom() -> None:
    """The objects that importing JAX and tracing make live to the end, and Python would walk them all many times."""
    gc.set_threshold(10_000, 20, 50)
    atexit.register(gc.freeze)
