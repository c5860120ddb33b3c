"""What all frozen settings classes share: flattening, and checks of their values. Imports no JAX."""

import dataclasses
from collections.abc import Mapping
from typing import Any, TypeVar

from cbnc_jax.errors import UsageError

Config = TypeVar("Config")


def flat_settings(config: Any, prefix: str = "") -> dict[str, Any]:
    """Each value by its dotted name."""
    flat: dict[str, Any] = {}
    for name, value in vars(config).items():
        flat |= flat_settings(value, f"{prefix}{name}.") if dataclasses.is_dataclass(value) else {prefix + name: value}
    return flat


def require_values(given: Any, defaults: Mapping[str, Any]) -> None:
    """A YAML key left without a value reads as null. The settings that may be null are so by default."""
    for name, default in defaults.items():
        if default is not None and given.get(name) is None:
            raise UsageError(f"{name} has no value; give one, or leave the setting out")


def from_dict(settings: type[Config], values: Mapping[str, Any]) -> Config:
    """Flat settings that have been through JSON, which turns tuples into lists."""
    return settings(**{name: tuple(value) if isinstance(value, list) else value for name, value in values.items()})


def require_range(settings: object, low: float, high: float, *names: str) -> None:
    """Checks fields of a settings class. `None` passes; NaN does not."""
    for name in names:
        value = getattr(settings, name)
        if value is not None and not low <= value <= high:
            raise UsageError(f"{name} is {value}; it must be from {low:g} to {high:g}")


def require_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise UsageError(f"{name} is {value!r}; it must be one of {', '.join(choices)}")


def require_multiple(size: int, stride: int, model: str) -> None:
    if size % stride:
        raise UsageError(f"size is {size}; {model} needs a multiple of {stride}")
