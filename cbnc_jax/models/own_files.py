"""This project's own model files: safetensors, with a JSON header that says what they are, in which format version."""

import dataclasses
import hashlib
import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import safetensors.numpy
from flax import nnx

from cbnc_jax.errors import UsageError
from cbnc_jax.models.porting import Rule, port

Tensors = dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class FileFormat:
    """`header` is the key of the JSON among the file's metadata. `name` and `remedy` are for messages."""

    header: str
    version: int
    name: str
    remedy: str

    def encode(self, facts: Mapping[str, Any], tensors: Tensors) -> bytes:
        return safetensors.numpy.save(tensors, {self.header: json.dumps({"format_version": self.version, **facts})})

    def read(self, path: str | os.PathLike) -> tuple[dict[str, Any], Tensors]:
        try:
            with safetensors.safe_open(path, "numpy") as file:
                facts = json.loads((file.metadata() or {})[self.header])
                if (version := facts["format_version"]) == self.version:
                    return facts, {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        except FileNotFoundError as error:
            raise UsageError(f"{path}: no such file; {self.remedy}") from error
        except (OSError, KeyError, ValueError, safetensors.SafetensorError) as error:
            raise self.refusal(path) from error
        raise UsageError(f"{path}: has format version {version}, not {self.version}; upgrade cbnc-jax")

    def refusal(self, path: str | os.PathLike) -> UsageError:
        return UsageError(f"{path}: not a {self.name}, or damaged; {self.remedy}")


class Weights(NamedTuple):
    facts: dict[str, Any]
    tensors: dict[str, np.ndarray]
    path: Path

    def fill[Model: nnx.Module](self, build: Callable[[], Model]) -> Model:
        return port(build, self.tensors, [Rule(".*", r"\g<0>")], str(self.path))


def weights_digest(model: nnx.Module | list[np.ndarray]) -> str:
    """Changes if any weight does."""
    digest = hashlib.sha256()
    for leaf in jax.tree.leaves(model):
        digest.update(np.asarray(leaf).tobytes())
    return digest.hexdigest()


def encode_weights(model: nnx.Module, kind: str, facts: Mapping[str, Any]) -> bytes:
    variables = nnx.to_flat_state(nnx.state(model))
    tensors = {".".join(map(str, path)): np.ascontiguousarray(variable[...]) for path, variable in variables}
    return _format(kind).encode({"kind": kind, **facts}, tensors)


def read_weights(path: Path, kind: str) -> Weights:
    facts, tensors = _format(kind).read(path)
    if facts.get("kind") != kind:
        raise _format(kind).refusal(path)
    return Weights(facts, tensors, path)


def _format(kind: str) -> FileFormat:
    return FileFormat("cbnc-jax weights", 1, f"{kind} of cbnc-jax", "give a trained file, or let its training finish")
