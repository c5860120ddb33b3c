"""Class models on disk: one safetensors file for any number of named groups."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors.numpy

from cbnc_jax.coseg.class_model import ClassModel
from cbnc_jax.errors import UsageError
from cbnc_jax.store.files import write_atomically

FORMAT_VERSION = 1
_HEADER = "cbnc-jax class models"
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
    header = dict(format_version=FORMAT_VERSION, preset=preset, method=method, backbone=backbone, groups=list(models))  # noqa: C408
    tensors = {name: np.array([getattr(model, name) for model in models.values()], np.float32) for name in _ARRAYS}
    write_atomically(Path(path), safetensors.numpy.save(tensors, {_HEADER: json.dumps(header)}))


def load_class_models(path: str | os.PathLike) -> ModelFile:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = json.loads((file.metadata() or {})[_HEADER])
            if (version := header["format_version"]) == FORMAT_VERSION:
                tensors = [file.get_tensor(name) for name in _ARRAYS]
                models = {
                    group: ClassModel(*arrays, method=header["method"], backbone=header["backbone"])  # type: ignore[misc]
                    for group, *arrays in zip(header["groups"], *tensors, strict=True)
                }
                return ModelFile(models, header["preset"])
    except FileNotFoundError as error:
        raise UsageError(f"{path}: no such file; make one with `cbnc fit`") from error
    except (OSError, KeyError, ValueError, safetensors.SafetensorError) as error:
        raise UsageError(f"{path}: not a class model file, or damaged; make one with `cbnc fit`") from error
    raise UsageError(f"{path}: has format version {version}, not {FORMAT_VERSION}; upgrade cbnc-jax")


def require_replaceable(path: Path) -> None:
    if path.exists():
        try:
            load_class_models(path)
        except UsageError as error:
            raise UsageError(f"{path}: exists, and is not a class model file; choose another name") from error
