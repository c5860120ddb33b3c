"""How a command's process treats the memory that it frees."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


def keep_freed_memory() -> None:
    """On a CPU, XLA frees its scratch space after every call. Left alone, glibc then has the kernel clear it anew.

    That can take as long as the arithmetic. This holds for the whole process, so only commands call it, and first.
    """
    if platform.libc_ver()[0] == "glibc":
        for option, value in ((_M_ARENA_MAX, 1), (_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, -1)):
            ctypes.CDLL(None).mallopt(option, value)
