"""A YOLO segmentation set. Each image has its own record in the journal, so that a run writes only what changed."""

import collections
from collections.abc import Mapping, Sequence
from pathlib import Path

import yaml
from PIL import ExifTags, Image

from cbnc_jax.errors import ImageError, log, some_of
from cbnc_jax.exports.datasets import Entry, by_image
from cbnc_jax.exports.polygons import yolo_line
from cbnc_jax.exports.split import TRAIN, VALIDATION, Placed, sides_of
from cbnc_jax.io.images import read_photo
from cbnc_jax.io.pixels import encode
from cbnc_jax.runtime.folder_run import FolderRun
from cbnc_jax.runtime.runner import parallel_map
from cbnc_jax.store.files import file_digest, fingerprint

DATA = "yolo/data.yaml"

_RECORD = "/yolo/"
_JPEG = (".jpg", ".jpeg")


def export_yolo(run: FolderRun, entries: Sequence[Entry], names: Mapping[int, str]) -> bytes:
    """Brings the images and their labels up to date, and returns data.yaml. `names` are by class number."""
    earlier = {name: run.journal[name].facts for name in run.journal if name.startswith(_RECORD)}
    by_photo = {facts.get("photo"): facts.get("side") for facts in earlier.values()}
    images = {_RECORD + own[0].row["path"]: own for own in by_image(entries)}
    placed = []
    for name, (first, *_) in images.items():
        digest = first.facts.get("digest") or fingerprint(name)
        side = by_photo.get(digest) or earlier.get(name, {}).get("side")
        placed.append(Placed(digest, first.facts.get("look"), first.label, side))
    sides = sides_of(placed)
    errors = parallel_map(lambda one: _write(run, *one[0], one[1]), zip(images.items(), sides, strict=True))
    if lacking := [*filter(None, errors)]:
        log.warning("The YOLO set lacks photos that cannot be read: %s", some_of(lacking))
    for name in earlier.keys() - images.keys():
        if run.journal[name].files or run.journal[name].pending:  # The side is kept, for when the photo is back.
            run.folder.write(name, {fact: earlier[name].get(fact) for fact in ("photo", "side")}, {})
    counts = collections.Counter(sides)
    if sides and not counts[VALIDATION]:
        log.warning("The YOLO set has too few different photos to hold any out, so it validates on those it trains on.")
    folders = {"train": f"images/{TRAIN}", "val": f"images/{VALIDATION if counts[VALIDATION] else TRAIN}"}
    listed = {number - 1: name for number, name in sorted(names.items())}
    return yaml.safe_dump(folders | {"names": listed}, allow_unicode=True, sort_keys=False).encode()


def _write(run: FolderRun, name: str, entries: list[Entry], side: str) -> str | None:
    """Returns the photo's path if it is needed and cannot be read."""
    path, digest = entries[0].row["path"], entries[0].facts.get("digest")
    drawn = [[entry.label, file_digest(entry.instances or entry.mask)] for entry in entries]
    if run.folder.has(name, facts := {"photo": digest, "side": side, "labels": drawn}):
        return None
    stem, suffix = run.stems[path], ".jpg" if path.lower().endswith(_JPEG) else ".png"
    image, shape = f"yolo/images/{side}/{stem}{suffix}", (entries[0].row["height"], entries[0].row["width"])
    record = run.journal[name]
    is_there = image in record.files and record.facts["photo"] == digest and not run.folder.is_vacant(image)
    try:
        content = None if is_there else _plain(run.source(path), suffix)
    except ImageError:
        return path
    lines = "".join(yolo_line(entry.label - 1, one, shape) for entry in entries for one in entry.read())
    run.folder.write(name, facts, {image: content, f"yolo/labels/{side}/{stem}.txt": lines.encode()})
    return None


def _plain(photo: Path, suffix: str) -> bytes:
    """A copy, since trainers mend files in place. One that they might show differently is saved anew, upright."""
    read_photo(photo, 1)
    if photo.suffix.lower() in (*_JPEG, ".png"):
        with Image.open(photo) as image:
            is_plain = image.format == Image.registered_extensions()[suffix] and image.mode in ("RGB", "L")
            if is_plain and image.getexif().get(ExifTags.Base.Orientation, 1) == 1 and not image.has_transparency_data:
                return photo.read_bytes()
    return encode(read_photo(photo).pixels, suffix)
