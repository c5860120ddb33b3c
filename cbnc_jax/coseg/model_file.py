"""Class models on disk: one safetensors file for any number of named groups."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cbnc_jax.coseg.class_model import ClassModel
from cbnc_jax.errors import UsageError
from cbnc_jax.models.own_files import FileFormat
from cbnc_jax.store.files import write_atomically

_FORMAT = FileFormat("cbnc-jax class models", 1, "class model file", "make one with `cbnc fit`")
_ARRAYS = ("mean", "direction", "prototype", "agreement", "images", "residual")


class ModelFile(NamedTuple):
    models: dict[str, ClassModel]
    preset: str


def save_class_models(path: str | os.PathLike, models: Mapping[str, ClassModel], preset: str) -> None:
    """Row i of every tensor belongs to the i-th name. Replaces an earlier class model file, and nothing else."""
    require_replaceable(Path(path))
    origins = {(model.method, model.backbone) for model in models.values()}
    if len(origins) != 1:
        raise UsageError(f"{path}: a file holds one or more models, all from the same settings")
    method, backbone = origins.pop()
    facts = {"preset": preset, "method": method, "backbone": backbone, "groups": list(models)}
    tensors = {name: np.array([getattr(model, name) for model in models.values()], np.float32) for name in _ARRAYS}
    write_atomically(Path(path), _FORMAT.encode(facts, tensors))


def load_class_models(path: str | os.PathLike) -> ModelFile:
    facts, tensors = _FORMAT.read(path)
    try:
        rows = zip(facts["groups"], *(tensors[name] for name in _ARRAYS), strict=True)
        origin = {"method": facts["method"], "backbone": facts["backbone"]}
        return ModelFile({group: ClassModel(*arrays, **origin) for group, *arrays in rows}, facts["preset"])
    except (KeyError, ValueError) as error:
        raise _FORMAT.refusal(path) from error


def require_replaceable(path: Path) -> None:
    if path.exists():
        try:
            load_class_models(path)
        except UsageError as error:
            raise UsageError(f"{path}: exists, and is not a class model file; choose another name") from error
