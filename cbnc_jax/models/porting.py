"""Fills a Flax model from published tensors, by a table, strictly."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import jax
import numpy as np
from flax import nnx

from cbnc_jax.errors import CbncError

Model = TypeVar("Model", bound=nnx.Module)


class Rule(NamedTuple):
    """Tensors whose name matches `source` go to `target`, which may cite its groups; `None` drops them."""

    source: str
    target: str | None
    convert: Callable[[np.ndarray], np.ndarray] = np.asarray


def port(build: Callable[[], Model], tensors: Mapping[str, np.ndarray], rules: Sequence[Rule], origin: str) -> Model:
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
        return np.moveaxis(weight, 1, -1).reshape(len(weight), -1).T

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
