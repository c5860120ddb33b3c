"""A TFDS dataset with an image and a label, as named and encoded photos."""

import contextlib
import dataclasses
import hashlib
import io
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from PIL import Image

from cbnc_jax.errors import CbncError, UsageError
from cbnc_jax.io.collection import Collection, collect, group_paths
from cbnc_jax.store.files import file_digest, write_atomically

PREFIX = "tfds:"


def is_dataset(images: object) -> bool:
    return isinstance(images, str) and images.startswith(PREFIX)


def load_tensorflow() -> ModuleType:
    """Only when it is needed, since importing it takes seconds."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # TensorFlow computes nothing here, and would announce them.
    import tensorflow as tf

    for kind in ("GPU", "TPU"):
        tf.config.set_visible_devices([], kind)  # Or TensorFlow takes the memory that JAX needs.
    return tf


def tfds_photos(name: str) -> Iterator[tuple[str, bytes]]:
    """Yields `label/split_number.suffix` and the stored bytes, in a repeatable order. `NAME@SPLIT` is one split."""
    name, _, only = name.partition("@")
    try:
        load_tensorflow()
        import tensorflow_datasets as tfds
    except ImportError as error:
        raise CbncError(f"{PREFIX}{name}: reading TFDS datasets needs the `train` extra") from error
    try:
        builder = tfds.builder(name)
    except (tfds.core.DatasetNotFoundError, ValueError) as error:
        raise UsageError(f"{PREFIX}{name}: no such dataset; check the name and TFDS_DATA_DIR") from error

    features = builder.info.features
    image, label = builder.info.supervised_keys or ("image", "label")
    kinds = {image: tfds.features.Image, label: tfds.features.ClassLabel}
    if not all(key in features and isinstance(features[key], kind) for key, kind in kinds.items()):
        raise UsageError(f"{PREFIX}{name}: has no `image` and `label` features, so it cannot be grouped by label")
    try:
        with contextlib.redirect_stdout(sys.stderr):
            builder.download_and_prepare()
    except (OSError, tfds.download.DownloadError) as error:
        raise CbncError(f"{PREFIX}{name}: cannot be downloaded ({error}); check the network") from error

    folders = _folder_names(features[label].names)
    splits = sorted(builder.info.splits)
    if only and only not in splits:
        raise UsageError(f"{PREFIX}{name}: has no split {only}; choose one of {', '.join(splits)}")
    for split in [only] if only else splits:
        dataset = builder.as_dataset(split, shuffle_files=False, decoders={image: tfds.decode.SkipDecoding()})
        for number, example in enumerate(dataset.map(lambda e: (e[image], e[label])).as_numpy_iterator()):
            encoded, index = example
            if index >= 0:  # Test splits mark a withheld label with -1.
                suffix = "jpg" if Image.open(io.BytesIO(encoded)).format == "JPEG" else "png"
                yield f"{folders[index]}/{split}_{number:07}.{suffix}", encoded


def _folder_names(labels: list[str]) -> list[str]:
    """A label may hold slashes and the like. If two would then share a folder, all get their number."""
    names = [re.sub(r"[^\w\- ]", "_", label)[:100] or "_" for label in labels]
    if len({name.casefold() for name in names}) < len(names):
        return [f"{index}_{name}" for index, name in enumerate(names)]
    return names


def collect_any(images: str | Path, root: Path, group_depth: int | None) -> Collection:
    """A folder, a photo, or a dataset, whose photos will go under `root`."""
    return collect_dataset(str(images), root) if is_dataset(images) else collect(Path(images), group_depth)


def collect_dataset(images: str, root: Path) -> Collection:
    """TFDS examples have no names and no random access. As files under `root` they have both."""
    name = images.removeprefix(PREFIX)
    digests = {path: hashlib.sha256(encoded).hexdigest() for path, encoded in tfds_photos(name)}
    if not digests:
        raise UsageError(f"{images}: holds no labelled images")
    absent = {path for path in digests if not (root / path).exists()}
    for path in digests.keys() - absent:
        if file_digest(root / path) != digests[path]:
            raise UsageError(f"{root / path}: is not the photo that {images} has; choose another --out")

    def fetch() -> None:
        for path, encoded in tfds_photos(name) if absent else ():
            if path in absent:
                write_atomically(root / path, encoded)
        absent.clear()

    return dataclasses.replace(group_paths(root, sorted(digests)), digests=digests, fetch=fetch)
