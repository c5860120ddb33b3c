"""Settings from a preset, a YAML file, dotted flags or Python, through one parser. Imports no JAX."""

import dataclasses
import os
from collections.abc import Callable, Mapping
from typing import Any

import jsonargparse

from cbnc_jax.coseg.settings import PRESETS, CosegConfig
from cbnc_jax.errors import UsageError
from cbnc_jax.settings import flat_settings, require_choice, require_values


def load_config(
    preset: str = "default", overrides: Mapping[str, Any] | None = None, file: str | os.PathLike | None = None
) -> CosegConfig:
    """A preset, changed by a YAML file and then by `overrides`, such as `{"cut.tau": 0.3}`."""
    require_choice("preset", preset, tuple(PRESETS))
    parser = jsonargparse.ArgumentParser(exit_on_error=False)
    add_config_arguments(parser, preset)

    def parse() -> jsonargparse.Namespace:
        given = parser.parse_args([] if file is None else [f"--config={os.fspath(file)}"])
        return parser.parse_object(dict(overrides or {}), namespace=given)

    try:
        return parse_config(parser, parse)[0]
    except jsonargparse.ArgumentError as error:
        raise UsageError(str(error)) from error


def add_config_arguments(parser: jsonargparse.ArgumentParser, preset: str = "default") -> None:
    parser.add_argument("--config", action="config", help="A YAML file of any of these settings.")
    parser.add_class_arguments(CosegConfig, default=flat_settings(PRESETS[preset]))


def parse_config(
    parser: jsonargparse.ArgumentParser, parse: Callable[[], jsonargparse.Namespace]
) -> tuple[CosegConfig, jsonargparse.Namespace]:
    """Parses twice: first to learn the preset, and again with the preset's values as the defaults."""
    given = parse()
    require_values(given, flat_settings(CosegConfig()))
    parser.set_defaults(flat_settings(PRESETS[given.preset]))
    arguments = parser.instantiate(parse())
    return CosegConfig(**{field.name: arguments[field.name] for field in dataclasses.fields(CosegConfig)}), arguments
