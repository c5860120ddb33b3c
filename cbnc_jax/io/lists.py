"""Im4Sketch's list files: a line `path label` for each image, with paths relative to the list."""

import os
from collections.abc import Iterator
from pathlib import Path

from cbnc_jax.errors import UsageError
from cbnc_jax.io.text import numbered_lines

_OTHER_SUFFIXES = (".jpg", ".png", ".jpeg")


def read_list(path: Path) -> Iterator[tuple[Path, str]]:
    """The archives list some images under another suffix than they have, so the usual ones are tried."""
    for place, line in numbered_lines(path):
        if len(fields := line.rsplit(maxsplit=1)) != 2:
            raise UsageError(f"{place}: is not `path label`; separate the two with a space, not a comma")
        image = Path(os.path.normpath(path.resolve().parent / fields[0].replace("\\", "/")))
        found = next(
            filter(Path.is_file, (image, *map(image.with_suffix, _OTHER_SUFFIXES if image.name else ()))), None
        )
        if found is None:
            raise UsageError(f"{place}: {image} does not exist; a line is a path from the list's folder and one word")
        yield found, fields[1]
