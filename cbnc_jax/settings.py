"""What all frozen settings classes share: checks of their values, and flattening. Imports no JAX."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, Literal, dataclass_transform, get_args, get_origin

from cbnc_jax.errors import UsageError


@dataclass_transform(frozen_default=True)
@dataclasses.dataclass(frozen=True)
class Settings:
    """Each subclass is a frozen dataclass, which refuses a number out of range and a name outside its `Literal`."""

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True)(cls)

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value, (low, high) = getattr(self, field.name), field.metadata.get("range", (None, None))
            if get_origin(field.type) is Literal:
                require_choice(field.name, value, get_args(field.type))
            elif low is not None and value is not None and not low <= value <= high:
                raise UsageError(f"{field.name} is {value}; it must be from {low:g} to {high:g}")


def within(default: float | None, low: float, high: float = math.inf) -> Any:
    """A field of `Settings`. `None` passes, and NaN does not."""
    return dataclasses.field(default=default, metadata={"range": (low, high)})


def flat_settings(config: Any, prefix: str = "") -> dict[str, Any]:
    """Each value of a settings class, or of a nested mapping, by its dotted name."""
    flat: dict[str, Any] = {}
    for name, value in (config if isinstance(config, Mapping) else vars(config)).items():
        is_nested = isinstance(value, Mapping) or dataclasses.is_dataclass(value)
        flat |= flat_settings(value, f"{prefix}{name}.") if is_nested else {prefix + name: value}
    return flat


def from_dict[Config](settings: type[Config], values: Mapping[str, Any]) -> Config:
    """Flat settings that have been through JSON, which turns tuples into lists."""
    return settings(**{name: tuple(value) if isinstance(value, list) else value for name, value in values.items()})


def require_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise UsageError(f"{name} is {value!r}; it must be one of {', '.join(choices)}")


def require_multiple(size: int, stride: int, model: str) -> None:
    if size % stride:
        raise UsageError(f"size is {size}; {model} needs a multiple of {stride}")
