"""The photos of a run, in groups, and the name that each one's outputs take."""

import collections
import dataclasses
import posixpath
import unicodedata
from collections.abc import Iterable, Mapping
from pathlib import Path

from cbnc_jax.batch.settings import OUTPUT_FOLDERS
from cbnc_jax.errors import UsageError
from cbnc_jax.io.folders import list_images, sample_first
from cbnc_jax.io.images import SUFFIXES
from cbnc_jax.store.folder import is_output_folder

TOP_GROUP = "."


@dataclasses.dataclass(frozen=True)
class Collection:
    """Paths are relative to `root`, with forward slashes."""

    root: Path
    groups: Mapping[str, list[str]]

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
        groups = {name: [paths[i] for i in sample_first(paths, size)[:size]] for name, paths in self.groups.items()}
        return Collection(self.root, groups)


def collect(images: Path, group_depth: int | None = None, out: Path | None = None) -> Collection:
    """Takes a folder or one photo. What runs have written, to `out` or elsewhere, is passed over."""
    if images.is_file() and images.suffix.lower() in SUFFIXES:
        return Collection(images.parent, {TOP_GROUP: [images.name]})
    out = out and out.resolve()

    def is_output(folder: Path) -> bool:
        return folder.name in OUTPUT_FOLDERS and (folder.parent == out or is_output_folder(folder.parent))

    return group_paths(images, list_images(images, skip=is_output), group_depth)


def collect_apart(images: Path, group_depth: int | None, out: Path) -> Collection:
    """As `collect`, for a run that writes images to `out`."""
    collection = collect(images, group_depth, out)
    root, target = collection.root.resolve(), out.resolve()
    if (root == target and images.is_dir()) or any(root.is_relative_to(target / name) for name in OUTPUT_FOLDERS):
        raise UsageError(f"--out {out}: the outputs would be mixed with the photos; choose another folder")
    return collection


def group_paths(root: Path, paths: Iterable[str], depth: int | None = None) -> Collection:
    """A group for each folder, or for each folder `depth` levels down with all that lies below it."""
    if depth is not None and depth < 0:
        raise UsageError(f"--group-depth {depth}: must be 0 or more")
    groups: dict[str, list[str]] = {}
    for path in paths:
        groups.setdefault("/".join(path.split("/")[:-1][:depth]) or TOP_GROUP, []).append(path)
    return Collection(root, dict(sorted(groups.items())))


def output_stems(collection: Collection) -> dict[str, str]:
    """Each path without its suffix, unless that would give two photos one name."""
    stems = {path: posixpath.splitext(path)[0] for path in collection.paths}
    claims = collections.Counter(_folded(name) for pair in stems.items() for name in pair)
    return {path: stem if claims[_folded(stem)] == 1 else path for path, stem in stems.items()}


def _folded(name: str) -> str:
    """macOS and Windows take names that differ only in case, or in how accents are composed, for one file."""
    return unicodedata.normalize("NFC", name).casefold()
