"""Images with a class each: from class folders, from Im4Sketch's list files, or from TFDS."""

import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from cbnc_jax.errors import UsageError
from cbnc_jax.io import tfds
from cbnc_jax.io.collection import TOP_GROUP, Collection, collect
from cbnc_jax.io.images import SUFFIXES
from cbnc_jax.io.text import numbered_lines
from cbnc_jax.io.tfds import collect_dataset
from cbnc_jax.store.files import fingerprint

_OTHER_SUFFIXES = (".jpg", ".png", ".jpeg")


def collect_labelled(sources: Sequence[str], base: Path, scratch: Path) -> Collection:
    """A group for each class, in the order of their names. `sources` are relative to `base`; TFDS goes to `scratch`."""
    labels: dict[Path, str] = {}
    spellings: dict[str, str] = {}
    roots, datasets = set(), []
    for source in sources:
        if tfds.is_dataset(source):
            datasets.append(collect_dataset(source, scratch / fingerprint(source)[:8]))
            root, entries = _of_folders(datasets[-1])
        elif (place := base / Path(source).expanduser()).is_file():
            root, entries = place.resolve().parent, read_list(place)
        else:
            root, entries = _of_folders(collect(place, group_depth=1))
        roots.add(root)
        for path, label in entries:
            label = unicodedata.normalize("NFC", label)  # macOS spells folder names the other way.
            if (first := spellings.setdefault(" ".join(label.split()).casefold(), label)) != label:
                raise UsageError(f"{path}: has the class {label!r}, and other images {first!r}; spell them alike")
            if labels.setdefault(path, label) != label:
                raise UsageError(f"{path}: is listed as both {labels[path]} and {label}; keep one")
    if not labels:
        raise UsageError(f"{', '.join(sources)}: lists no images")
    root = Path(os.path.commonpath([*roots, *{path.parent for path in labels}]))
    groups: dict[str, list[str]] = {}
    for path, label in labels.items():
        groups.setdefault(label, []).append(path.relative_to(root).as_posix())

    def fetch() -> None:
        for dataset in datasets:
            dataset.fetch()

    return Collection(root, {label: sorted(paths) for label, paths in sorted(groups.items())}, fetch=fetch)


def _of_folders(images: Collection) -> tuple[Path, Iterator[tuple[Path, str]]]:
    if TOP_GROUP in images.groups:
        loose = images.root / images.groups[TOP_GROUP][0]
        raise UsageError(f"{loose}: has no class; move it into a folder named after one")
    root = images.root.resolve()
    return root, ((root / name, label) for label, names in images.groups.items() for name in names)


def read_list(path: Path) -> Iterator[tuple[Path, str]]:
    """Im4Sketch's lines of `path label`. Both may hold spaces, so the path ends where it names an image."""
    folder = path.resolve().parent
    for place, line in numbered_lines(path):
        splits = [(line[: gap.start()], line[gap.end() :]) for gap in re.finditer(r"\s+", line)]
        if not splits:
            raise UsageError(f"{place}: is not `path label`; separate the two with a space, not a comma")
        found = ((image, label) for name, label in splits if (image := _listed_image(folder, _unquoted(name))))
        if (entry := next(found, None)) is None:
            raise UsageError(f"{place}: its image does not exist in {folder}; a line is `path label`, with no comma")
        yield entry[0], " ".join(_unquoted(entry[1]).split())


def _listed_image(folder: Path, name: str) -> Path | None:
    """The archives list some images under another suffix than they have, so the usual ones are tried."""
    image = Path(os.path.normpath(folder / name.replace("\\", "/")))
    others = _OTHER_SUFFIXES if image.name and image.suffix.lower() in {"", *SUFFIXES} else ()
    return next(filter(os.path.isfile, (image, *map(image.with_suffix, others))), None)


def _unquoted(text: str) -> str:
    return text[1:-1] if len(text) > 2 and text[0] + text[-1] in ('""', "''", "“”") else text
