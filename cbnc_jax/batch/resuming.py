"""What every resumable run does first: knows its photos again, and clears away the outputs of those that are gone."""

from collections.abc import Mapping
from pathlib import Path

from cbnc_jax.batch.collection import Collection
from cbnc_jax.errors import UsageError
from cbnc_jax.io.images import lacks_decoder
from cbnc_jax.store.files import file_digest
from cbnc_jax.store.folder import OutputFolder, Record


def remove_orphans(folder: OutputFolder, stems: Mapping[str, str]) -> None:
    """The outputs of photos that are gone, or whose outputs now take another name."""
    for record in folder.records():
        if "stem" in record.facts and stems.get(record.name) != record.facts["stem"]:
            folder.remove(record.name)


def require_same_photos(folder: OutputFolder, collection: Collection, source: str) -> None:
    """A run removes the outputs of photos that are gone, so other photos must not reach a finished folder."""
    earlier = folder.read_manifest().get("images")
    if earlier in (None, source):
        return
    paths = set(collection.paths)
    recorded = {record.name: record.facts["digest"] for record in folder.records() if "digest" in record.facts}
    kept = paths & recorded.keys()
    moved = 2 * len(kept) > len(recorded) and any(
        recorded[path] == file_digest(collection.root / path) for path in kept
    )
    if recorded and not moved:
        raise UsageError(f"{folder.root}: holds the {folder.kind} of other photos, {earlier}; choose another --out")


def identify_photo(photo: Path, record: Record | None) -> tuple[list[int] | None, str | None]:
    """A photo is its content. That is read again only if the file's size or times have changed."""
    try:
        status = photo.stat()
    except OSError:
        return None, None
    if lacks_decoder(photo) or not photo.is_file():
        return None, None
    stat = [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    if record and record.facts["stat"] == stat and record.facts["digest"]:
        return stat, record.facts["digest"]
    return stat, file_digest(photo)
