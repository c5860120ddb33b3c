"""A folder of images to its clusters of repeated details."""

import dataclasses
import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from cbnc_jax.batch.collection import Collection
from cbnc_jax.batch.descriptors import DescriptorStore
from cbnc_jax.batch.findings import write_findings
from cbnc_jax.batch.progress import progress_bar
from cbnc_jax.batch.results import report_failures
from cbnc_jax.errors import CbncError, UsageError
from cbnc_jax.report.gallery import FIRST_PAGE
from cbnc_jax.segswap.discovery import Pair, discover
from cbnc_jax.segswap.matcher import Matcher
from cbnc_jax.segswap.settings import DiscoveryConfig
from cbnc_jax.store.folder import OutputFolder

log = logging.getLogger(__name__)


def discover_folder(
    images: Collection, out: Path, matcher: Matcher, config: DiscoveryConfig, cache: Path | None = None
) -> dict[str, str]:
    """Returns the error of each image that could not be read."""
    if config.mirror is None:  # The geometric matcher follows a mirror image by itself.
        config = dataclasses.replace(config, mirror=matcher.config.matcher != "geometric")
    folder, origin = OutputFolder(out, "a discovery"), str(images.root.resolve())
    with folder.locked():
        if (earlier := folder.read_manifest().get("images")) not in (None, origin) and Path(earlier).exists():
            raise UsageError(f"{out}: holds the discovery of other images, {earlier}; choose another --out")
        store = DescriptorStore(cache or out / "features", matcher)
        for mirrored in (False, True) if config.mirror else (False,):
            store.add([images.root / path for path in images.paths], mirrored)
        paths = [path for path in images.paths if images.root / path not in store.errors]
        errors = {str(path): error for path, error in store.errors.items()}
        report_failures(errors)
        if len(paths) < 2:
            raise CbncError(f"{images.root}: holds fewer than two images that can be read, so nothing can repeat")
        files = [images.root / path for path in paths]
        summaries = np.stack([store.summaries[file] for file in files])
        found = discover(
            matcher, summaries, lambda image, mirrored: store.cells(files[image], mirrored), config, _track
        )

        for record in list(folder.records()):
            folder.remove(record.name)
        settings = dataclasses.asdict(matcher.config) | {"discovery": dataclasses.asdict(config)}
        folder.write_manifest({"images": origin, "settings": settings})
        write_findings(folder, images, paths, found, matcher.describer.grid)
    log.info(
        "Clusters: %d. Groups of duplicates: %d. See %s", len(found.clusters), len(found.duplicates), out / FIRST_PAGE
    )
    return errors


def _track(label: str, pairs: list[Pair]) -> Iterator[Pair]:
    with progress_bar(label, len(pairs)) as advance:
        for pair in pairs:
            yield pair
            advance()
