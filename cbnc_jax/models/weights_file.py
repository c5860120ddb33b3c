"""This project's own weights: one safetensors file, with a JSON header that says what they belong to."""

import hashlib
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import safetensors.numpy
from flax import nnx

from cbnc_jax.errors import UsageError
from cbnc_jax.models.porting import Model, Rule, port

FORMAT_VERSION = 1
_HEADER = "cbnc-jax weights"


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
    header = {"kind": kind, "format_version": FORMAT_VERSION, **facts}
    return safetensors.numpy.save(tensors, {_HEADER: json.dumps(header)})


def read_weights(path: Path, kind: str) -> Weights:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            facts = json.loads((file.metadata() or {})[_HEADER])
            if facts["kind"] != kind:
                raise KeyError(kind)
            if (version := facts["format_version"]) == FORMAT_VERSION:
                return Weights(facts, {name: file.get_tensor(name) for name in file.keys()}, path)  # noqa: SIM118
    except FileNotFoundError as error:
        raise UsageError(f"{path}: no such file; give a trained {kind}, or let its training finish") from error
    except (OSError, KeyError, ValueError, safetensors.SafetensorError) as error:
        raise UsageError(f"{path}: not a {kind} of cbnc-jax, or damaged; give the file that training wrote") from error
    raise UsageError(f"{path}: has format version {version}, not {FORMAT_VERSION}; upgrade cbnc-jax")
