"""A folder of photos to a folder of edge maps, masked or not."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path

from cbnc_jax.batch.cluster import Cluster
from cbnc_jax.batch.collection import Collection
from cbnc_jax.batch.mirror import Mirror, Worker, mirror_folder
from cbnc_jax.batch.results import Row
from cbnc_jax.errors import ImageError
from cbnc_jax.features.devices import local_devices
from cbnc_jax.io.images import MAX_PIXELS, Photo
from cbnc_jax.io.masks import read_binary_mask
from cbnc_jax.io.pixels import at_most, resize
from cbnc_jax.sketch.detectors import EdgeDetector, Edges, mask_edges, weight_files
from cbnc_jax.sketch.settings import EdgeConfig
from cbnc_jax.store.files import file_digest


@dataclasses.dataclass(frozen=True)
class EdgeJob:
    """`masks` and `ready_made` give a file for each photo.

    A map is a PNG of its photo's size. With `longest_side` it is for training: that small, and a BMP, since decoding a
    PNG would take nearly as long as making an rBTE of it.
    """

    photos: Collection
    out: Path
    masks: Mapping[str, Path] | None = None
    ready_made: Mapping[str, Path] | None = None
    longest_side: int | None = None
    cluster: Cluster = dataclasses.field(default_factory=Cluster)


class _AsGiven:
    batch_size = 1

    def __call__(self, maps: Sequence[Edges]) -> list[Edges]:
        return list(maps)


def edges_folder(job: EdgeJob, config: EdgeConfig, device: str | None = None) -> list[Row]:
    """Brings `job.out` up to date, and returns a row for each photo. One whose mask is empty is `absent`."""
    detects = job.ready_made is None
    weights = {name: file_digest(file) for name, file in weight_files(config).items()}
    detection = {"detectors": config.detectors, "size": config.size, "precision": config.precision, "weights": weights}

    def start() -> Worker:
        return EdgeDetector(config, local_devices(device)) if detects else _AsGiven()

    def finish(path: str, photo: Photo, edges: Edges) -> tuple[Edges, str]:
        edges = resize(edges, at_most(photo.pixels, job.longest_side).shape[:2] if job.longest_side else photo.shape)
        if job.masks is None:
            return edges, "ok"
        if path not in job.masks:
            raise ImageError("has no mask")
        mask = read_binary_mask(job.masks[path])
        return mask_edges(edges, mask), "ok" if mask.any() else "absent"

    mirror = Mirror(
        kind="edges",
        subfolder="edges",
        field="edges",
        method={"detection": detects and detection, "masked": job.masks is not None, "longest_side": job.longest_side},
        start=start,
        finish=finish,
        most_pixels=(2 * config.size) ** 2 if detects else MAX_PIXELS,
        depends_on=lambda path: job.masks and path in job.masks and file_digest(job.masks[path]),
        sources=job.ready_made,
        suffix=".bmp" if job.longest_side else ".png",
    )
    return mirror_folder(job.photos, job.out, mirror, job.cluster)
