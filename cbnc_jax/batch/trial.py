"""What a trial on a few photos of every group says of the whole run."""

import datetime
import math
from collections.abc import Iterable

from rich import filesize

from cbnc_jax.batch.collection import Collection
from cbnc_jax.store.folder import OutputFolder

_BLOCK = 4096  # The least that a file takes on most disks.


def estimate(folder: OutputFolder, tried: Collection, whole: Collection, seconds: float) -> str:
    def disk(paths: Iterable[str]) -> int:
        records = list(filter(None, map(folder.read, paths)))
        sizes = [(folder.root / file).stat().st_size for record in records for file in record.files]
        return _BLOCK * (len(records) + sum(math.ceil(size / _BLOCK) for size in sizes))

    space = sum(disk(paths) * len(whole.groups[name]) / len(paths) for name, paths in tried.groups.items())
    duration = datetime.timedelta(seconds=round(seconds * len(whole) / len(tried)))
    return f"Estimate for all {len(whole)} photos: {duration} (h:mm:ss) and {filesize.decimal(int(space))} of disk."
