"""A folder of groups to a file of class models."""

import contextlib
import logging
import tempfile
from pathlib import Path

from cbnc_jax.batch.announcement import announce
from cbnc_jax.batch.collection import collect
from cbnc_jax.batch.datasets import unpack_dataset
from cbnc_jax.batch.progress import progress_bar
from cbnc_jax.coseg.cosegmenter import Cosegmenter
from cbnc_jax.coseg.executor import Entry, Group
from cbnc_jax.coseg.model_file import require_replaceable, save_class_models
from cbnc_jax.errors import CbncError
from cbnc_jax.io import tfds

log = logging.getLogger(__name__)


def fit_folder(images: str | Path, out: Path, cosegmenter: Cosegmenter, group_depth: int | None = None) -> int:
    """Saves a model for each group. Returns how many photos and groups could not be used."""
    require_replaceable(out)
    with tempfile.TemporaryDirectory() as scratch:
        is_dataset = tfds.is_dataset(images)
        whole = unpack_dataset(str(images), Path(scratch)) if is_dataset else collect(Path(images), group_depth)
        sample = whole.sampled(cosegmenter.config.relevance.sample)
        groups = {
            name: Group([Entry(sample.root / path) for path in paths], sample=len(paths))
            for name, paths in sample.groups.items()
        }
        announce(cosegmenter, sample)
        failures = 0
        fitted = cosegmenter.executor.fit(groups.values())
        with contextlib.closing(fitted), progress_bar("Fitting", len(sample)) as advance:
            for entry, result in fitted:
                if result and result.error:
                    failures += 1
                    log.warning("%s: %s", entry.source, result.error)
                advance()
    models = {}
    for name, group in groups.items():
        if group.model is None:
            failures += 1
            log.warning("%s: has no usable photo, and gets no model.", sample.label(name))
        else:  # The top folder's own name is what a later run can match, unless a folder below has it too.
            models[name if sample.label(name) in groups else sample.label(name)] = group.model
    if not models:
        raise CbncError(f"{images}: no photo could be used, so nothing was saved")
    save_class_models(out, models, cosegmenter.config.preset)
    log.info("Saved %d class model%s in %s.", len(models), "s" * (len(models) > 1), out)
    return failures
