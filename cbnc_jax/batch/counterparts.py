"""Finds each photo's mask or edge map in a folder that mirrors the photos."""

import posixpath
from pathlib import Path

from cbnc_jax.batch.collection import Collection, output_stems
from cbnc_jax.errors import UsageError
from cbnc_jax.io.folders import list_images
from cbnc_jax.store.folder import is_output_folder


def counterparts(collection: Collection, folder: Path, kind: str) -> dict[str, Path]:
    """For `a/b.jpg`, that is `a/b` with any suffix, or `a/b.jpg.png`. An output folder holds them under `kind`."""
    if is_output_folder(folder) or ((folder / kind).is_dir() and kind not in collection.groups):
        folder /= kind
    files: dict[str, str] = {}
    for name in list_images(folder):
        stem, suffix = posixpath.splitext(name)
        if stem not in files or suffix.lower() == ".png":  # Some sets keep each photo beside its mask.
            files[stem] = name
    names = {path: files.get(path) or files.get(stem) for path, stem in output_stems(collection).items()}
    if not any(names.values()):
        example = posixpath.splitext(collection.paths[0])[0]
        raise UsageError(f"{folder}: holds the {kind} of none of the photos; they need names such as {example}.png")
    return {path: folder / name for path, name in names.items() if name}
