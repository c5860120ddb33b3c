"""Examples as users give them, in files or in Python, to the marks of each photo. All are checked before any work."""

import collections
import contextlib
import functools
import os
import posixpath
import re
import unicodedata
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from PIL import Image

from cbnc_jax.errors import CbncError, ImageError, UsageError, some_of
from cbnc_jax.io.annotations import Labelled, coco_marks, labelme_marks, require_size
from cbnc_jax.io.collection import Collection, list_files
from cbnc_jax.io.images import SUFFIXES, read_photo
from cbnc_jax.io.marks import Mark, Marks, Region, Shape, consistent, parse_mark
from cbnc_jax.io.masks import read_binary_mask
from cbnc_jax.io.text import numbered_lines, parse_json, read_text
from cbnc_jax.store.files import file_digest
from cbnc_jax.store.manifest import output_manifest

Found = Iterator[tuple[str, Labelled]]  # Each mark, after its photo.


def read_examples(path: Path, photos: Collection) -> dict[str, Marks]:
    """From a folder of masks and labelme files, a COCO or labelme file, or JSON lines."""
    reader, by_photo = _Reader(photos), collections.defaultdict(list)
    for photo, labelled in reader.folder(path) if path.is_dir() else reader.file(path):
        by_photo[photo].append(labelled)
    examples = {}
    for group, paths in photos.groups.items():
        marked = {photo: by_photo[photo] for photo in paths if photo in by_photo}
        meant = _meant(photos.label(group), [labelled for own in marked.values() for labelled in own])
        for photo, own in marked.items():
            if placed := [(where, mark) for where, label, mark in own if not mark.keep or _kind(label) in meant]:
                examples[photo] = consistent(reader.shapes[photo], placed)
    if not examples:
        raise UsageError(f"{path}: holds no example; give masks or labelme files, a COCO file, or a .jsonl file")
    return examples


def marks_of(example: Any, shape: Shape, where: str) -> Marks:
    """A mask or its file, a box, a point, a mapping like a line of a `.jsonl` file, or a list of any of these."""

    def mark(one: Any) -> Mark:
        fields = dict(one) if isinstance(one, Mapping) else {}
        if not fields:
            is_mask = isinstance(one, str | os.PathLike | Image.Image) or np.ndim(np.asarray(one, object)) > 1
            fields = {"mask" if is_mask else "box" if np.size(one) == 4 else "point": one}
        if "mask" not in fields:
            return parse_mark(fields, shape, where)
        mask = (
            read_binary_mask(Path(given))
            if isinstance(given := fields.pop("mask"), str | os.PathLike)
            else _binary(given)
        )
        if mask.ndim != 2:
            raise UsageError(f"{where}: has shape {mask.shape}; a mask is [height, width]")
        require_size(mask.shape, shape, where)
        return parse_mark(fields | {"region": Region.of(mask).region}, shape, where)

    is_list = isinstance(example, list | tuple) and not all(
        isinstance(item, int | float | np.number) for item in example
    )
    several = example if is_list else [example]
    return consistent(shape, [(f"{where}[{n}]" if is_list else where, mark(one)) for n, one in enumerate(several)])


def _binary(mask: Any) -> np.ndarray:
    """Of booleans, labels, or shades up to 1 or 255."""
    values = np.asarray(mask)
    is_shaded = values.dtype.kind == "f" or values.max(initial=0) == 255
    return values > (0.5 * max(1, values.max(initial=0)) if is_shaded else 0)


class _Reader:
    def __init__(self, photos: Collection) -> None:
        self._photos, self.shapes = photos, dict[str, Shape]()

    def folder(self, folder: Path) -> Found:
        """labelme saves each file beside its photo, so a photo, or an image beside such a file, is no mask."""
        names, _ = list_files(folder, (*SUFFIXES, ".json", ".jsonl"), lambda below: bool(output_manifest(below)))
        described = {posixpath.splitext(name)[0] for name in names if name.lower().endswith(".json")}
        masks: dict[str, Path] = {}
        for name in names:
            file, (stem, suffix) = folder / name, posixpath.splitext(name)
            if suffix.lower() not in SUFFIXES:
                yield from self.file(file, stem)
            elif stem not in described and not self._is_photo(file, name):
                photo = self._photo(str(file), stem)
                if masks.setdefault(photo, file) != file:
                    raise UsageError(f"{file}: is a second mask of {photo}, after {masks[photo]}; keep one")
                with _as_refusal(file):
                    mask = read_binary_mask(file)
                require_size(mask.shape, self._shape(photo, str(file)), str(file))
                yield photo, Labelled(str(file), "", Region.of(mask))

    def file(self, file: Path, stem: str = "") -> Found:
        if file.suffix.lower() in SUFFIXES:
            raise UsageError(f"{file}: is one image; give the folder of masks that mirrors the photos")
        with _as_refusal(file):
            if file.suffix.lower() != ".json":
                yield from self._lines(file)
            elif "shapes" in (content := parse_json(read_text(file), file)):
                photo = self._photo(str(file), stem or file.stem, content.get("imagePath") or "")
                yield from ((photo, one) for one in labelme_marks(file, content, self._shape(photo, str(file))))
            elif "annotations" in content:
                yield from self._coco(file, content)
            else:
                raise UsageError(f"{file}: is neither labelme's nor COCO's; a file of JSON lines ends in .jsonl")

    def _lines(self, file: Path) -> Found:
        for where, line in numbered_lines(file):
            fields = parse_json(line, where)
            if not (isinstance(fields, dict) and isinstance(fields.get("path"), str)):
                raise UsageError(f'{where}: names no photo; write {{"path": "cars/1.jpg", "point": [x, y]}}')
            fields.pop("group", None)  # As boxes.jsonl has it.
            photo = self._photo(where, fields.pop("path"))
            yield photo, Labelled(where, "", parse_mark(fields, self._shape(photo, where), where))

    def _coco(self, file: Path, content: Mapping[str, Any]) -> Found:
        images = {image["id"]: image for image in content["images"]}
        labels = {category["id"]: str(category["name"]) for category in content.get("categories", ())}
        for number, annotation in enumerate(content["annotations"], 1):
            where = f"{file}, annotation {annotation.get('id', number)}"
            if (image := images.get(annotation["image_id"])) is None:
                raise UsageError(f"{where}: names no photo, since no image has the id {annotation['image_id']}")
            # Roboflow renames the photos, and keeps the name that each had.
            photo = self._photo(where, image["file_name"], (image.get("extra") or {}).get("name", ""))
            require_size((image.get("height"), image.get("width")), self._shape(photo, where), where)
            yield (
                photo,
                coco_marks(where, labels.get(annotation.get("category_id"), ""), annotation, self.shapes[photo]),
            )

    def _photo(self, where: str, *names: str) -> str:
        """By the longest end of a path that fits: other tools know a photo by its name, or by a longer path."""
        for name in filter(None, names):
            parts = PurePosixPath(_spelt(name)).parts
            for start in range(len(parts)):
                end = "/".join(parts[start:])
                found = self._by_end.get(end, [])
                # A path that was cut short must still hold all of the photo's.
                whole = [photo for photo in found if end in _spellings(photo)]
                found = [photo for photo in whole if _spelt(photo) == end] or whole or found * (not start)
                if len(found) > 1:
                    raise UsageError(f"{where}: may mean any of {some_of(found)}; give its folder and its suffix")
                if found:
                    return found[0]
        raise UsageError(f"{where}: names no photo, since {self._photos.root} has no {names[0]}")

    @functools.cached_property
    def _by_end(self) -> dict[str, list[str]]:
        ends = collections.defaultdict(list)
        for photo in self._photos.paths:
            for parts in (spelling.split("/") for spelling in _spellings(photo)):
                for start in range(len(parts)):
                    ends["/".join(parts[start:])].append(photo)
        return ends

    def _is_photo(self, file: Path, name: str) -> bool:
        namesakes = self._by_end.get(_spelt(PurePosixPath(name).name), ())
        size, files = file.stat().st_size, [self._photos.root / photo for photo in namesakes]
        alike = (photo for photo in files if photo.is_file() and photo.stat().st_size == size)
        return any(photo.samefile(file) or file_digest(photo) == file_digest(file) for photo in alike)

    def _shape(self, photo: str, where: str) -> Shape:
        if photo not in self.shapes:
            try:
                self.shapes[photo] = read_photo(self._photos.root / photo, 1).shape
            except ImageError as error:
                raise UsageError(f"{where}: its photo {photo} is of no use ({error})") from error
        return self.shapes[photo]


def _spelt(name: str) -> str:
    return unicodedata.normalize("NFC", name.replace("\\", "/"))


def _spellings(photo: str) -> tuple[str, str]:
    return _spelt(photo), posixpath.splitext(_spelt(photo))[0]


def _kind(label: str) -> str:
    """`Cat-2`, `cat` and `cats` are one kind."""
    return re.sub(r"s?[\W_]*\d*$", "", label.casefold()).replace("_", " ")


def _meant(group: str, marks: list[Labelled]) -> set[str]:
    """The labels that are the group's object: the only one, or else that of the folder's name."""
    kinds = {_kind(one.label): one for one in marks if one.mark.keep and _kind(one.label)}
    if len(kinds) < 2 or _kind(posixpath.basename(group)) in kinds:
        return {"", *kinds} if len(kinds) < 2 else {"", _kind(posixpath.basename(group))}
    raise UsageError(
        f"{[*kinds.values()][1].where}: the examples of {group} have several labels, "
        f"{some_of([one.label for one in kinds.values()])}; keep one, or name the folder after the one that you mean"
    )


@contextlib.contextmanager
def _as_refusal(file: Path) -> Iterator[None]:
    try:
        yield
    except ImageError as error:
        raise UsageError(str(error)) from error
    except CbncError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError, OSError) as error:
        problem = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise UsageError(f"{file}: is not as labelme or COCO writes it ({problem})") from error
