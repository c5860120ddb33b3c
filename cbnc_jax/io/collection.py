"""Finds the photos under a folder, in groups."""

import collections
import dataclasses
import functools
import hashlib
import os
import posixpath
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from cbnc_jax.errors import UsageError, log, some_of
from cbnc_jax.io.images import SUFFIXES
from cbnc_jax.store.manifest import PRIVATE, image_folders, output_manifest

# Thumbnail and resource folders that archivers and file servers leave beside photos.
_CLUTTER = frozenset({"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information"})
_VIDEOS = (".mp4", ".mov", ".avi", ".mkv", ".webm", ".m4v", ".mpg", ".mpeg", ".mts", ".wmv", ".3gp")
_FRAMES = "give a video as a folder of its frames, such as `ffmpeg -i clip.mp4 -r 2 frames/%05d.jpg` writes"

TOP_GROUP, UNGROUPED = ".", "ungrouped"


def subfolder(root: Path, names: tuple[str, ...]) -> Path:
    """The child of `root` with one of these names, or else `root` itself."""
    return next((child for child in sorted(root.glob("*/")) if child.name.lower() in names), root)


def list_files(
    root: Path, suffixes: tuple[str, ...], skip: Callable[[Path], bool] = lambda folder: False
) -> tuple[list[str], collections.Counter[str]]:
    """Sorted paths relative to `root`, with forward slashes, and a count of the other files by suffix.

    Links are followed, unless they lead back up.
    """
    others = collections.Counter[str]()

    def walk(folder: Path, prefix: str, ancestors: frozenset[Path]) -> Iterator[str]:
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError as error:
            raise UsageError(f"{folder}: cannot be listed ({error.strerror}); give a readable folder") from error
        is_output = any(entry.name == PRIVATE for entry in entries)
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
            elif not is_output:
                others[Path(entry.name).suffix.lower() or "without a suffix"] += 1

    if root.is_file():
        others[root.suffix.lower()] += 1
    return [] if others else list(walk(root, "", frozenset({root.resolve(), *root.resolve().parents}))), others


def list_images(root: Path, skip: Callable[[Path], bool] = lambda folder: False, quiet: bool = True) -> list[str]:
    paths, others = list_files(root, tuple(SUFFIXES), skip)
    passed = some_of([f"{count} {suffix}" for suffix, count in others.most_common()])
    passed = passed and f"Passed over files that are not images: {passed}" + f"; {_FRAMES}" * any(
        map(others.get, _VIDEOS)
    )
    if not paths:
        raise UsageError(
            f"{root}: holds no images; the suffixes read are {' '.join(sorted(SUFFIXES))}. {passed}".strip()
        )
    if passed and not quiet:
        log.warning("%s", passed)
    return paths


def sample_first(names: Sequence[str], size: int) -> list[int]:
    """Indices, with a repeatable sample first. It goes by a hash of the stem, so a new photo seldom changes it."""
    stems = (os.path.splitext(os.path.basename(name))[0] for name in names)  # noqa: PTH119, PTH122 (`Path` is slow.)
    by_hash = sorted(range(len(names)), key=[hashlib.sha256(os.fsencode(stem)).digest() for stem in stems].__getitem__)
    return sorted(by_hash[:size]) + sorted(by_hash[size:])


@dataclasses.dataclass(frozen=True)
class Collection:
    """Paths are relative to `root`, with forward slashes.

    A dataset's photos have `digests`, and become files only when a run that was not refused calls `fetch`.
    """

    root: Path
    groups: Mapping[str, list[str]]
    digests: Mapping[str, str] = dataclasses.field(default_factory=dict)
    fetch: Callable[[], None] = lambda: None

    def __len__(self) -> int:
        return sum(map(len, self.groups.values()))

    @property
    def paths(self) -> list[str]:
        return [path for paths in self.groups.values() for path in paths]

    def label(self, group: str) -> str:
        """A group's name for people to read."""
        return self.root.resolve().name if group == TOP_GROUP else group

    def sampled(self, size: int) -> "Collection":
        """At most `size` photos of each group, the same ones each time."""
        groups = {name: sample_of(paths, size) for name, paths in self.groups.items()}
        return dataclasses.replace(self, groups=groups)


def sample_of(paths: Sequence[str], size: int) -> list[str]:
    return [paths[i] for i in sample_first(paths, size)[:size]]


def collect(images: Path, group_depth: int | None = None) -> Collection:
    """Takes a folder or one photo. The folders that runs have written their images to are passed over."""
    if images.is_file() and images.suffix.lower() in SUFFIXES:
        return Collection(images.parent, {TOP_GROUP: [images.name]})
    written = functools.cache(lambda parent: image_folders(output_manifest(parent)))
    paths = list_images(images, lambda folder: folder.name in written(folder.parent), quiet=False)
    return group_paths(images, paths, group_depth)


def group_paths(root: Path, paths: Iterable[str], depth: int | None = None) -> Collection:
    """A group for each folder, or for each folder `depth` levels down with all that lies below it."""
    if depth is not None and depth < 0:
        raise UsageError(f"--group-depth {depth}: must be 0 or more")
    groups: dict[str, list[str]] = {}
    for path in paths:
        groups.setdefault("/".join(path.split("/")[:-1][:depth]) or TOP_GROUP, []).append(path)
    return Collection(root, dict(sorted(groups.items())))


def output_stems(paths: Iterable[str], given: Mapping[str, str | None] | None = None) -> dict[str, str]:
    """Each path without its suffix, unless that would give two photos one name. A stem once `given` stays."""
    stems = {path: posixpath.splitext(path)[0] for path in paths}
    claims = collections.Counter(_folded(name) for pair in stems.items() for name in pair)
    fixed = {path: stem for path, stem in (given or {}).items() if stem}
    taken = set(map(_folded, fixed.values()))
    for path, stem in stems.items():
        stems[path] = stem if claims[_folded(stem)] == 1 else path
        while _folded(stems[path]) in taken:
            stems[path] += "_"
    return stems | fixed


def _folded(name: str) -> str:
    """macOS and Windows take names that differ only in case, or in how accents are composed, for one file."""
    return unicodedata.normalize("NFC", name).casefold()
