"""What users are told: the one logger, and errors whose message says what, why, and the remedy."""

import contextlib
import logging
from collections.abc import Iterator, Sequence

log = logging.getLogger("cbnc_jax")


class CbncError(Exception):
    """The work could not be done. The command line exits with status 1."""


class UsageError(CbncError, ValueError):
    """The call itself is wrong. The command line exits with status 2."""


class ImageError(CbncError, ValueError):
    """One image cannot be used. A batch marks it `failed` and carries on."""


@contextlib.contextmanager
def naming(path: object) -> Iterator[None]:
    """Puts the file's name before an image's error, where no table of results will."""
    try:
        yield
    except ImageError as error:
        raise ImageError(f"{path}: {error}") from error


@contextlib.contextmanager
def traceable(what: str, remedy: str) -> Iterator[None]:
    """For a caller's function under `jit`. NumPy, OpenCV and PyTorch each refuse a tracer in words of their own."""
    try:
        yield
    except CbncError:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {str(error).strip()}".splitlines()[0]
        raise UsageError(f"JAX cannot trace the {what} ({cause}); if it is NumPy or PyTorch, {remedy}") from error


def some_of(names: Sequence[str]) -> str:
    """The first few, for a message."""
    return ", ".join(names[:10]) + ", ..." * (len(names) > 10)
