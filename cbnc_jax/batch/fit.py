"""Class models for a folder of groups: fitting them, and matching them to the groups of another."""

import contextlib
import logging
import tempfile
from pathlib import Path

from cbnc_jax.batch.collection import Collection, collect
from cbnc_jax.batch.datasets import unpack_dataset
from cbnc_jax.batch.progress import announce, progress_bar
from cbnc_jax.coseg.class_model import ClassModel
from cbnc_jax.coseg.cosegmenter import Cosegmenter
from cbnc_jax.coseg.executor import Entry, Group
from cbnc_jax.coseg.model_file import load_class_models, require_replaceable, save_class_models
from cbnc_jax.errors import CbncError, UsageError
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


def match_models(file: Path, collection: Collection, cosegmenter: Cosegmenter) -> dict[str, ClassModel]:
    """A file's only model serves every group; several are matched by name."""
    models, preset = load_class_models(file)
    try:
        models = {name: cosegmenter.stages.check(model) for name, model in models.items()}
    except UsageError as error:
        raise UsageError(f"{file}, of preset {preset}: {error}") from error
    if len(models) == 1:
        return dict.fromkeys(collection.groups, *models.values())
    matched = {}
    for group in collection.groups:
        if (model := models.get(group) or models.get(collection.label(group))) is None:
            known = ", ".join(list(models)[:10]) + ", ..." * (len(models) > 10)
            raise UsageError(f"{file}: has no model for {collection.label(group)}; name the folder as one of {known}")
        matched[group] = model
    return matched
