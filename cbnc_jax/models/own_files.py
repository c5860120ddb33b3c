"""The form of this project's own model files: safetensors, with a JSON header that holds a format version."""

import dataclasses
import json
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors.numpy

from cbnc_jax.errors import UsageError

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
