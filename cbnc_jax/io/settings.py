"""The one parser of settings, for every command and for Python. Imports no JAX.

Each of these changes the ones before it: the defaults, the preset, what the output folder remembers, the files of
`--config` in order, and the flags. Naming a preset other than the remembered one starts afresh from that preset.
"""

import argparse
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

import jsonargparse
from jsonargparse import Namespace

from cbnc_jax.errors import UsageError
from cbnc_jax.io.text import read_text
from cbnc_jax.settings import flat_settings


class _NoSettings:
    """For a command that has only its own options."""


class Parser(jsonargparse.ArgumentParser):
    """A command's own options, and a dotted flag for each of `settings`. `--config` may name a file in `shipped`."""

    def __init__(
        self,
        prog: str = "cbnc",
        description: str | None = None,
        usage: str | None = None,
        settings: type[Any] = _NoSettings,
        presets: Mapping[str, Any] | None = None,
        shipped: Path | None = None,
        **_: Any,  # jsonargparse makes further parsers of this class, for nested values.
    ) -> None:
        usage = usage and f"%(prog)s {usage} [options]"
        # A misspelt flag must not pass as an abbreviation, and --print_config would not know the preset's values.
        super().__init__(prog, usage, description, allow_abbrev=False, print_config=None, exit_on_error=False)
        self._settings, self._presets, self._shipped = settings, presets, shipped
        self._own_defaults = flat_settings(settings())

    def read(
        self,
        arguments: Sequence[str],
        remembered: Callable[[Namespace], Mapping[str, Any]] = lambda given: {},
        options: Sequence[str] = (),
        overrides: Mapping[str, Any] | None = None,
    ) -> tuple[Any, Namespace]:
        """The settings, and all that was given. Of what is `remembered`, the settings and these `options` count."""
        if self._own_defaults:  # Added last, so that `--help` starts with the command's own options.
            named = f", or the name of one in {self._shipped}" if self._shipped else ""
            self.add_argument("--config", action="config", help=f"A YAML file of any of these settings{named}.")
            self.add_class_arguments(self._settings)
            arguments = self._files_first(arguments)

        def parse() -> Namespace:
            given = self.parse_args(arguments)
            return self.parse_object(dict(overrides), namespace=given) if overrides else given

        given = parse()
        values = flat_settings(remembered(given))
        names = {*self._own_defaults, *options} - {"batch_size"}  # That one suits a machine, and changes no result.
        earlier = {name: value for name, value in values.items() if name in names}
        if earlier:
            self.set_defaults(earlier)
            given = parse()
        if self._presets and given.preset not in (None, earlier.get("preset", self._own_defaults["preset"])):
            self.set_defaults(flat_settings(self._presets[given.preset]))
            given = parse()
        for name, default in self._own_defaults.items():
            # A YAML key left without a value reads as null. The settings that may be null are so by default.
            if default is not None and given.get(name) is None:
                raise UsageError(f"{name} has no value; give one, or leave the setting out")
        given = self.instantiate(given)
        return self._settings(**{name: given[name] for name in vars(self._settings())}), given

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        try:
            super().error(message, ex)  # It adds which file and line a bad value came from.
        except jsonargparse.ArgumentError as error:
            raise UsageError(f"{' '.join(str(error).split())} (see `{self.prog} --help`)") from error

    def _files_first(self, arguments: Sequence[str]) -> list[str]:
        finder = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        finder.add_argument("--config", action="append", nargs="?", const="", default=[])
        found, flags = finder.parse_known_args(arguments)
        return [*(f"--config={self._locate(Path(name))}" for name in found.config), *flags]

    def _locate(self, file: Path) -> Path:
        if self._shipped and file.name and not file.is_file() and file.parent in (Path(), Path("train/configs")):
            shipped = self._shipped / file.with_suffix(".yaml").name
            file = shipped if shipped.exists() else file
        read_text(file)  # Its errors name the cause; the parser's do not.
        return file
