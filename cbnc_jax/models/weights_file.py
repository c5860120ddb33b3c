"""The weights that this project trains, in files that say what they belong to."""

import hashlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import nnx

from cbnc_jax.models.own_files import FileFormat
from cbnc_jax.models.porting import Model, Rule, port


class Weights(NamedTuple):
    facts: dict[str, Any]
    tensors: dict[str, np.ndarray]
    path: Path

    def fill(self, build: Callable[[], Model]) -> Model:
        return port(build, self.tensors, [Rule(".*", r"\g<0>")], str(self.path))


def shipped(name: str) -> Path:
    """A file of checkpoints/, which lies inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).parents[1]
    return (package if (package / "checkpoints").is_dir() else package.parent) / "checkpoints" / name


def weights_digest(model: nnx.Module) -> str:
    """Changes if any weight does."""
    digest = hashlib.sha256()
    for leaf in jax.tree.leaves(model):
        digest.update(np.asarray(leaf).tobytes())
    return digest.hexdigest()


def encode_weights(model: nnx.Module, kind: str, facts: Mapping[str, Any]) -> bytes:
    tensors = {
        ".".join(map(str, path)): np.ascontiguousarray(variable[...])
        for path, variable in nnx.to_flat_state(nnx.state(model))
    }
    return _format(kind).encode({"kind": kind, **facts}, tensors)


def read_weights(path: Path, kind: str) -> Weights:
    facts, tensors = _format(kind).read(path)
    if facts.get("kind") != kind:
        raise _format(kind).refusal(path)
    return Weights(facts, tensors, path)


def _format(kind: str) -> FileFormat:
    return FileFormat("cbnc-jax weights", 1, f"{kind} of cbnc-jax", "give a trained file, or let its training finish")
