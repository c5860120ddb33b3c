"""What all frozen settings classes share. Imports no JAX."""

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
