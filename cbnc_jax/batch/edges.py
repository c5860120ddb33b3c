"""A folder of photos to a folder of edge maps, masked or not."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path

from cbnc_jax.errors import ImageError
from cbnc_jax.features.settings import as_keyed
from cbnc_jax.io.collection import Collection
from cbnc_jax.io.images import MAX_PIXELS, read_photo
from cbnc_jax.io.masks import read_binary_mask
from cbnc_jax.io.pixels import at_most, encode, resize
from cbnc_jax.runtime.folder_run import Destination, FolderRun, Row
from cbnc_jax.runtime.programs import local_devices
from cbnc_jax.runtime.runner import Job, Stage, on_host
from cbnc_jax.sketch.detectors import detector_stages, mask_edges, weight_files
from cbnc_jax.sketch.settings import EdgeConfig
from cbnc_jax.store.files import REVISION, file_digest, fingerprint
from cbnc_jax.store.folder import Files
from cbnc_jax.store.manifest import Kind


@dataclasses.dataclass(frozen=True)
class EdgeOptions:
    """`masks` and `ready_made` give a file for each photo. `masks_from` is the folder to remember for `masks`.

    A map is a PNG of its photo's size. With `longest_side` it is for training: that small, and a BMP, since decoding a
    PNG would take nearly as long as making an rBTE of it.
    """

    masks: Mapping[str, Path] | None = None
    masks_from: str | None = None
    ready_made: Mapping[str, Path] | None = None
    longest_side: int | None = None
    device: str | None = None


def edges_folder(photos: Collection, to: Destination, config: EdgeConfig, options: EdgeOptions) -> list[Row]:
    """Brings the folder up to date, and returns its rows. A photo whose mask is empty is `absent`."""
    masks, side, detects = options.masks, options.longest_side, options.ready_made is None
    suffix = ".bmp" if side else ".png"
    run = FolderRun(photos, to, Kind.EDGES, "edges/{}" + suffix, "edges", options.ready_made)
    weights = {name: file_digest(file) for name, file in weight_files(config).items()}
    precision = as_keyed(config.precision)
    detection = {"detectors": config.detectors, "size": config.size, "precision": precision, "weights": weights}
    method = {"detection": detects and detection, "masked": masks is not None, "longest_side": side}

    def key(path: str) -> str:
        mask = masks and path in masks and file_digest(masks[path])
        return fingerprint([REVISION, method, run.identities[path].digest, mask])

    def stages() -> list[Stage]:
        read = on_host(lambda path: read_photo(run.source(path), (2 * config.size) ** 2 if detects else MAX_PIXELS))
        if detects:
            return [read, *detector_stages(config, local_devices(options.device))]
        return [read, on_host(lambda photo: (photo, photo.pixels))]

    def render(job: Job) -> tuple[Row, Files]:
        (photo, edges), status = job.value, "ok"
        edges = resize(edges, at_most(photo.pixels, side).shape[:2] if side else photo.shape)
        if masks is not None:
            if job.name not in masks:
                raise ImageError("has no mask")
            mask = read_binary_mask(masks[job.name])
            edges, status = mask_edges(edges, mask), "ok" if mask.any() else "absent"
        return {"status": status}, {run.image(job.name): encode(edges, suffix)}

    remembered = {"settings": dataclasses.asdict(config), "masks": options.masks_from}
    return run.update({"method": method, **remembered}, key, stages, render)
