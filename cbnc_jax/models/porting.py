"""Reads published weights, and fills a Flax model with them: by a table, strictly."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import jax
import numpy as np
import safetensors.numpy
from flax import nnx

from cbnc_jax.errors import CbncError, UsageError

TORCH_SUFFIXES = (".pth", ".pt", ".pytorch", ".tar")


class Rule(NamedTuple):
    """Tensors whose name matches `source` go to `target`, which may cite its groups; `None` drops them."""

    source: str
    target: str | None
    convert: Callable[[np.ndarray], np.ndarray] = np.asarray


class StoredTensors(Mapping[str, np.ndarray]):
    """Those of a safetensors file, each read when it is asked for, so that a model is never in memory twice."""

    def __init__(self, path: Path) -> None:
        self._file = safetensors.safe_open(path, "numpy", backend="pread")
        self._names = self._file.keys()

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._names:
            raise KeyError(name)
        return self._file.get_tensor(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def port[Model: nnx.Module](
    build: Callable[[], Model], tensors: Mapping[str, np.ndarray], rules: Sequence[Rule], origin: str
) -> Model:
    """Builds the model in shape only, fills it, and reports every missing, surplus or misshapen tensor at once."""
    graph, state = nnx.split(nnx.eval_shape(build))
    wanted = {".".join(map(str, path)): (path, variable) for path, variable in nnx.to_flat_state(state)}
    values, problems = {}, []
    for name, tensor in tensors.items():
        matches = [(rule, match) for rule in rules if (match := re.fullmatch(rule.source, name))]
        if not matches:
            problems.append(f"surplus {name}")
        for rule, match in matches:
            if rule.target is None:
                continue
            target, value = match.expand(rule.target), rule.convert(tensor)
            if target not in wanted:
                problems.append(f"surplus {name}")
                continue
            path, variable = wanted.pop(target)
            if value.shape != variable.shape:
                problems.append(f"{name} has shape {value.shape}, not {variable.shape}")
            values[path] = variable.replace(jax.device_put(value.astype(variable.dtype, order="C")))
    problems += [f"missing {target}" for target in wanted]
    if problems:
        raise CbncError(f"{origin}: the weights do not fit the model: {'; '.join(problems)}")
    return nnx.merge(graph, nnx.from_flat_state(values))


def linear_rules(source: str, target: str, rows: Callable[[np.ndarray], np.ndarray] = np.asarray) -> list[Rule]:
    """[out, in] or [out, channel, y, x] -> [in, out], with a patch flattened as (y, x, channel)."""

    def as_kernel(weight: np.ndarray) -> np.ndarray:
        matrix = np.moveaxis(weight, 1, -1).reshape(len(weight), -1)
        # OpenCV transposes faster than NumPy, and as integers it takes floats of any kind.
        return cv2.transpose(matrix.view(f"i{matrix.itemsize}")).view(matrix.dtype)

    return [
        Rule(rf"{source}[._]weight", f"{target}.kernel", lambda weight: as_kernel(rows(weight))),
        Rule(rf"{source}[._]bias", f"{target}.bias", rows),
    ]


def conv_rules(source: str, target: str) -> list[Rule]:
    return [
        Rule(rf"{source}\.weight", f"{target}.kernel", lambda weight: weight.transpose(2, 3, 1, 0)),
        Rule(rf"{source}\.bias", f"{target}.bias"),
    ]


def norm_rules(source: str, target: str) -> list[Rule]:
    return [Rule(rf"{source}\.weight", f"{target}.scale"), Rule(rf"{source}\.bias", f"{target}.bias")]


def third(index: int) -> Callable[[np.ndarray], np.ndarray]:
    """The query's, key's or value's rows of a fused projection."""
    return lambda fused: np.split(fused, 3)[index]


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
