"""What a group of photos has in common, small enough to batch, and the file that holds it for any number of groups."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float

from cbnc_jax.coseg.settings import RelevanceMethod, completed, preset_config, untrained
from cbnc_jax.errors import UsageError
from cbnc_jax.models.own_files import FileFormat
from cbnc_jax.store.files import write_atomically

_FORMAT = FileFormat("cbnc-jax class models", 1, "class model file", "make one with `cbnc fit`")
_ARRAYS = ("mean", "direction", "prototype", "agreement", "images", "residual", "examples")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class ClassModel:
    """A pytree.

    Attributes:
        mean: Subtracted from features first.
        direction: Points from background to object.
        prototype: The unit feature of the object itself.
        agreement: The cosine with the prototype that the object in a new photo can be expected to reach.
        images: How many photos it was fitted to.
        residual: How far power iteration was from convergence, relative to the eigenvalue.
        method: How it was fitted, which decides how it is applied.
        backbone: Identifies the features, if a `Cosegmenter` fitted it.
        examples: How many examples it has learnt from.
    """

    mean: Float[Array, "*n d"]
    direction: Float[Array, "*n d"]
    prototype: Float[Array, "*n d"]
    agreement: Float[Array, "*n"]
    images: Float[Array, "*n"]
    residual: Float[Array, "*n"]
    method: RelevanceMethod = dataclasses.field(metadata={"static": True})
    backbone: str = dataclasses.field(default="", metadata={"static": True})
    examples: Float[Array | np.floating, "*n"] = np.float32(0)


class ModelFile(NamedTuple):
    models: dict[str, ClassModel]
    preset: str


def save_class_models(
    path: str | os.PathLike, models: Mapping[str, ClassModel], preset: str, settings: Mapping[str, Any] | None = None
) -> None:
    """Row i of every tensor belongs to the i-th name. Replaces an earlier class model file, and nothing else."""
    existing_models(Path(path))
    origins = {(model.method, model.backbone) for model in models.values()}
    if len(origins) != 1:
        raise UsageError(f"{path}: a file holds one or more models, all from the same settings")
    method, backbone = origins.pop()
    facts = {"preset": preset, "method": method, "backbone": backbone, "groups": list(models), "settings": settings}
    tensors = {name: np.array([getattr(model, name) for model in models.values()], np.float32) for name in _ARRAYS}
    write_atomically(Path(path), _FORMAT.encode(facts, tensors), durable=True)


def load_class_models(path: str | os.PathLike) -> ModelFile:
    facts, tensors = _FORMAT.read(path)
    try:
        tensors = {"examples": np.zeros_like(tensors["images"]), **tensors}  # Release 0.1.0 wrote none.
        rows = zip(facts["groups"], *(tensors[name] for name in _ARRAYS), strict=True)
        origin = {"method": facts["method"], "backbone": facts["backbone"]}
        models = {group: ClassModel(**dict(zip(_ARRAYS, arrays, strict=True)), **origin) for group, *arrays in rows}
        return ModelFile(models, facts["preset"])
    except (KeyError, ValueError) as error:
        raise _FORMAT.refusal(path) from error


def existing_models(path: Path) -> dict[str, ClassModel]:
    """Those of a file that is about to be written, which is refused if it holds anything else."""
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise UsageError(f"{path}: cannot be written; choose another folder")
    try:
        return load_class_models(path).models if path.exists() else {}
    except UsageError as error:
        raise UsageError(f"{path}: exists, and is not a class model file; choose another name") from error


def fitted_settings(path: Path) -> dict[str, Any]:
    """All the settings if `cbnc fit` stored them, or else those of the file's preset when it had the file's method."""
    facts, _ = _FORMAT.read(path)
    preset = preset_config(facts["preset"])
    return completed(
        facts.get("settings") or dataclasses.asdict(untrained(preset) if facts["method"] == "recurring" else preset)
    )
