"""A folder of photos to a folder of LOST's masks."""

import dataclasses
from pathlib import Path

import numpy as np

from cbnc_jax.batch.cluster import Cluster
from cbnc_jax.batch.collection import Collection
from cbnc_jax.batch.mirror import Mirror, Worker, mirror_folder
from cbnc_jax.batch.results import Row
from cbnc_jax.features.devices import local_devices
from cbnc_jax.io.images import Photo
from cbnc_jax.io.masks import enlarged_mask
from cbnc_jax.segswap.lost import FEATURES, Lost


def lost_folder(
    photos: Collection, out: Path, refine: bool = True, device: str | None = None, cluster: Cluster | None = None
) -> list[Row]:
    def start() -> Worker:
        return Lost(local_devices(device), refine)

    def finish(path: str, photo: Photo, mask: np.ndarray) -> tuple[np.ndarray, str]:
        return enlarged_mask(mask, photo.shape), "ok" if mask.any() else "absent"

    method = {"features": dataclasses.asdict(FEATURES), "refine": refine}
    mirror = Mirror("LOST masks", "masks", "mask", method, start, finish, (2 * FEATURES.size) ** 2)
    return mirror_folder(photos, out, mirror, cluster or Cluster())
