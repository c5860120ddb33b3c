"""A folder of photos to a folder of LOST's masks."""

import dataclasses

from cbnc_jax.io.collection import Collection
from cbnc_jax.io.images import read_photo
from cbnc_jax.io.masks import enlarged_mask
from cbnc_jax.io.pixels import encode
from cbnc_jax.runtime.folder_run import Destination, FolderRun, Row
from cbnc_jax.runtime.programs import local_devices
from cbnc_jax.runtime.runner import Job, Stage, on_host
from cbnc_jax.segswap.synthesis.segments import FEATURES, lost_stages
from cbnc_jax.store.files import REVISION, fingerprint
from cbnc_jax.store.folder import Files
from cbnc_jax.store.manifest import Kind


def lost_folder(photos: Collection, to: Destination, refine: bool = True, device: str | None = None) -> list[Row]:
    run, method = FolderRun(photos, to, Kind.LOST), {"features": dataclasses.asdict(FEATURES), "refine": refine}

    def key(path: str) -> str:
        return fingerprint([REVISION, method, run.identities[path].digest, None])

    def stages() -> list[Stage]:
        read = on_host(lambda path: read_photo(photos.root / path, (2 * FEATURES.size) ** 2))
        return [read, *lost_stages(local_devices(device), refine)]

    def render(job: Job) -> tuple[Row, Files]:
        photo, mask = job.value
        row = {"status": "ok" if mask.any() else "absent"}
        return row, {run.image(job.name): encode(enlarged_mask(mask, photo.shape))}

    return run.update({"method": method, "coarse": not refine}, key, stages, render)
