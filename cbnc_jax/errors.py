"""Errors whose message is written for the user: what, why, and the remedy."""

import contextlib
from collections.abc import Iterator, Sequence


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


def some_of(names: Sequence[str]) -> str:
    """The first few, for a message."""
    return ", ".join(names[:10]) + ", ..." * (len(names) > 10)
