"""Gives each group of a run its model from a file of `cbnc fit`."""

from pathlib import Path

from cbnc_jax.batch.collection import Collection
from cbnc_jax.coseg.class_model import ClassModel
from cbnc_jax.coseg.cosegmenter import Cosegmenter
from cbnc_jax.coseg.model_file import load_class_models
from cbnc_jax.errors import UsageError, some_of


def match_models(file: Path, collection: Collection, cosegmenter: Cosegmenter) -> dict[str, ClassModel]:
    """A file's only model serves every group; several are matched by name."""
    models, preset = load_class_models(file)
    try:
        models = {name: cosegmenter.stages.check(model) for name, model in models.items()}
    except UsageError as error:
        raise UsageError(f"{file}, of preset {preset}: {error}") from error
    if len(models) == 1:
        return dict.fromkeys(collection.groups, *models.values())
    matched, known = {}, some_of(list(models))
    for group in collection.groups:
        if (model := models.get(group) or models.get(collection.label(group))) is None:
            raise UsageError(f"{file}: has no model for {collection.label(group)}; name the folder as one of {known}")
        matched[group] = model
    return matched
