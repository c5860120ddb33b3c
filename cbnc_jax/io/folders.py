"""Finds the photos under a folder, and a repeatable sample of them."""

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePath

from cbnc_jax.errors import UsageError
from cbnc_jax.io.images import SUFFIXES

# Thumbnail and resource folders that archivers and file servers leave beside photos.
_CLUTTER = frozenset({"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information"})


def subfolder(root: Path, names: tuple[str, ...]) -> Path:
    """The child of `root` with one of these names, or else `root` itself."""
    return next((child for child in sorted(root.glob("*/")) if child.name.lower() in names), root)


def list_images(root: Path, skip: Callable[[Path], bool] = lambda folder: False) -> list[str]:
    """Sorted paths relative to `root`, with forward slashes. Links are followed, unless they lead back up."""
    suffixes = tuple(SUFFIXES)

    def walk(folder: Path, prefix: str, ancestors: frozenset[Path]) -> Iterator[str]:
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError as error:
            raise UsageError(f"{folder}: cannot be listed ({error.strerror}); give a readable folder") from error
        for entry in entries:
            if entry.name.startswith(".") or entry.name in _CLUTTER:
                continue
            # `entry.is_dir()` raises on a link that points to itself.
            if Path(entry).is_dir() if entry.is_symlink() else entry.is_dir():
                real = Path(entry).resolve()
                if real not in ancestors and not skip(real):
                    yield from walk(Path(entry), f"{prefix}{entry.name}/", ancestors | {real})
            elif entry.name.lower().endswith(suffixes):
                yield prefix + entry.name

    paths = list(walk(root, "", frozenset({root.resolve(), *root.resolve().parents})))
    if not paths:
        raise UsageError(f"{root}: holds no images; the suffixes read are {' '.join(sorted(SUFFIXES))}")
    return paths


def sample_first(names: Sequence[str], size: int) -> list[int]:
    """Indices, with a repeatable sample first. It goes by a hash of the stem, so a new photo seldom changes it."""
    by_hash = sorted(range(len(names)), key=lambda i: hashlib.sha256(os.fsencode(PurePath(names[i]).stem)).digest())
    return sorted(by_hash[:size]) + sorted(by_hash[size:])
