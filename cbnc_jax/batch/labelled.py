"""Images with a class each: from class folders, from Im4Sketch's list files, or from TFDS."""

import os
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from cbnc_jax.batch.collection import TOP_GROUP, Collection, collect
from cbnc_jax.batch.datasets import unpack_dataset
from cbnc_jax.errors import UsageError
from cbnc_jax.io import tfds
from cbnc_jax.io.lists import read_list
from cbnc_jax.store.files import fingerprint


def collect_labelled(sources: Sequence[str], base: Path, scratch: Path, write: bool = True) -> Collection:
    """A group for each class, in the order of their names. `sources` are relative to `base`; TFDS goes to `scratch`."""
    labels: dict[Path, str] = {}
    roots = set()
    for source in sources:
        root, entries = _read(source, base, scratch, write)
        roots.add(root)
        for path, label in entries:
            label = unicodedata.normalize("NFC", label)  # macOS spells folder names the other way.
            if labels.setdefault(path, label) != label:
                raise UsageError(f"{path}: is listed as both {labels[path]} and {label}; keep one")
    if not labels:
        raise UsageError(f"{', '.join(sources)}: lists no images")
    root = Path(os.path.commonpath([*roots, *{path.parent for path in labels}]))
    groups: dict[str, list[str]] = {}
    for path, label in labels.items():
        groups.setdefault(label, []).append(path.relative_to(root).as_posix())
    return Collection(root, {label: sorted(paths) for label, paths in sorted(groups.items())})


def _read(source: str, base: Path, scratch: Path, write: bool) -> tuple[Path, Iterator[tuple[Path, str]]]:
    path = base / Path(source).expanduser()
    if tfds.is_dataset(source):
        images = unpack_dataset(source, scratch / fingerprint(source)[:8], write)
    elif path.is_file():
        return path.resolve().parent, read_list(path)
    else:
        images = collect(path, group_depth=1)
    if TOP_GROUP in images.groups:
        raise UsageError(f"{path / images.groups[TOP_GROUP][0]}: has no class; move it into a folder named after one")
    root = images.root.resolve()
    return root, ((root / name, label) for label, names in images.groups.items() for name in names)
