"""Named arrays from a weights file: safetensors, or a PyTorch file read without running any code in it."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from cbnc_jax.errors import CbncError, UsageError

TORCH_SUFFIXES = (".pth", ".pt", ".pytorch", ".tar")


def read_tensors(path: Path) -> dict[str, np.ndarray]:
    """The names in nested dictionaries are joined with dots; what is not a tensor is left out."""
    if not path.is_file():
        raise UsageError(f"{path}: no such file; give the path of the weights")
    try:
        return _read_torch(path) if path.suffix in TORCH_SUFFIXES else safetensors.numpy.load_file(path)
    except ImportError as error:
        raise CbncError(f"{path}: reading PyTorch files needs the `convert` extra") from error
    except Exception as error:  # PyTorch raises many kinds of error on damaged files.
        raise CbncError(f"{path}: damaged, or holds more than weights; fetch it again") from error


def _read_torch(path: Path) -> dict[str, np.ndarray]:
    import torch

    def flat(tree: Mapping[Any, Any], prefix: str) -> Iterator[tuple[str, np.ndarray]]:
        for name, value in tree.items():
            if isinstance(value, Mapping) and name not in ("optimizer", "optimiser"):
                yield from flat(value, f"{prefix}{name}.")
            elif isinstance(value, torch.Tensor):
                yield f"{prefix}{name}", value.detach().float().numpy()

    return dict(flat(torch.load(path, map_location="cpu", weights_only=True), ""))
