"""What a co-segmentation says before it starts."""

import logging

from cbnc_jax.batch.collection import Collection
from cbnc_jax.coseg.cosegmenter import SINGLE_PHOTO, Cosegmenter

log = logging.getLogger(__name__)


def announce(cosegmenter: Cosegmenter, collection: Collection, fitting: bool = True) -> None:
    devices = cosegmenter.stages.devices
    log.info(
        "Photos: %d. Groups: %d. Preset: %s. Device: %d x %s.",
        len(collection),
        len(collection.groups),
        cosegmenter.config.preset,
        len(devices),
        devices[0].device_kind,
    )
    if fitting and (lone := [paths[0] for paths in collection.groups.values() if len(paths) == 1]):
        log.warning("%s%s: %s", lone[0], f" and {len(lone) - 1} more" * (len(lone) > 1), SINGLE_PHOTO)
