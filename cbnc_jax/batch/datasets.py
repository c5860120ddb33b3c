"""A TFDS dataset as a collection of photos on disk."""

from pathlib import Path

from cbnc_jax.batch.collection import Collection, group_paths
from cbnc_jax.errors import UsageError
from cbnc_jax.io.tfds import PREFIX, tfds_photos
from cbnc_jax.store.files import write_atomically
from cbnc_jax.store.folder import ForeignFileError

PHOTOS = "photos"


def unpack_dataset(images: str, root: Path, write: bool = True) -> Collection:
    """TFDS examples have no names and no random access. As files they have both, and masks can refer to them."""
    paths = []
    for path, encoded in tfds_photos(images.removeprefix(PREFIX)):
        paths.append(path)
        if not write:
            continue
        if not (root / path).exists():
            write_atomically(root / path, encoded)
        elif (root / path).read_bytes() != encoded:
            raise ForeignFileError(f"{root / path}: is not the photo that {images} has; choose another --out")
    if not paths:
        raise UsageError(f"{images}: holds no labelled images")
    return group_paths(root, sorted(paths))
