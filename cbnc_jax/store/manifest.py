"""manifest.json: what kind of results a folder holds, and with which settings they were made."""

import enum
import json
from pathlib import Path
from typing import Any

from cbnc_jax.errors import UsageError

FORMAT_VERSION = 2
MANIFEST, PRIVATE = "manifest.json", ".cbnc"


class Kind(enum.StrEnum):
    """The values are stored, and read well in a message."""

    MASKS = "masks"
    EDGES = "edges"
    LOST = "LOST masks"
    MATCH = "a match"
    SEARCH = "a search"
    DISCOVERY = "a discovery"
    DEMO = "a demo"
    SKETCH_RUN = "a sketch classifier's training"
    EDGES_RUN = "an edge detector's training"
    COSEG_RUN = "the training of co-segmentation's networks"
    MATCHER_RUN = "a matcher's training"


_IMAGE_FOLDERS = {
    Kind.MASKS: ("masks", "report", "instances"),
    Kind.EDGES: ("edges",),
    Kind.LOST: ("masks",),
    Kind.SEARCH: ("report",),
    Kind.DISCOVERY: ("masks", "clusters", "report"),
    Kind.DEMO: ("masks",),
}


def read_manifest(root: Path, kind: Kind | None = None) -> dict[str, Any]:
    """Empty for a new folder. One of another kind, or of a later release, is refused."""
    path = next((file for file in (root / MANIFEST, root / PRIVATE / MANIFEST) if file.exists()), None)
    if path is None:
        return {}
    try:
        manifest = json.loads(path.read_bytes())
        found, version = manifest["kind"], manifest["format_version"]
    except (ValueError, KeyError, TypeError) as error:
        raise UsageError(f"{path}: was not written by cbnc; move it, or choose another folder") from error
    if kind not in (None, found):
        raise UsageError(f"{root}: holds {found}, not {kind}; choose another folder")
    if version not in (1, FORMAT_VERSION):
        raise UsageError(f"{path}: has format version {version}, not {FORMAT_VERSION}; upgrade cbnc-jax")
    return manifest


def output_manifest(folder: Path) -> dict[str, Any]:
    """Of any folder: empty unless a run has written there."""
    try:
        return read_manifest(folder) if (folder / PRIVATE).is_dir() else {}
    except UsageError:
        return {}


def image_folders(manifest: dict[str, Any]) -> tuple[str, ...]:
    """The names of the folders in which runs with this manifest write images that are no photos."""
    return (*_IMAGE_FOLDERS.get(manifest.get("kind", ""), ()), *manifest.get("exports", ()))
