"""The one parser of settings, for every command and for Python. Imports no JAX.

Each of these changes the ones before it: the defaults, the preset, what the output folder remembers, the files of
`--config` in order, and the flags. Naming a preset other than the remembered one starts afresh from that preset.
"""

import argparse
import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

import jsonargparse
import yaml
from jsonargparse import Namespace

from cbnc_jax.errors import UsageError, log
from cbnc_jax.io.text import read_text
from cbnc_jax.settings import Settings, flat_settings

# The settings that `--help` shows beside a command's own options.
_MAIN = ("preset", "matcher", "detectors", "data", "masks", "epochs", "steps")


class Parser(jsonargparse.ArgumentParser):
    """A command's own options, and a dotted flag for each of `settings`. `--config` may name a file in `shipped`."""

    def __init__(
        self,
        prog: str = "cbnc",
        description: str | None = None,
        example: str = "",
        settings: type[Any] = Settings,
        presets: Mapping[str, Any] | None = None,
        shipped: Path | None = None,
        **_: Any,  # jsonargparse makes further parsers of this class, for nested values.
    ) -> None:
        # A misspelt flag must not pass as an abbreviation, and --print_config would not know the preset's values.
        super().__init__(prog, None, description, allow_abbrev=False, print_config=None, exit_on_error=False)
        self._example, self._settings, self._presets, self._shipped = example, settings, presets, shipped
        self._own_defaults, self._shows_all = flat_settings(settings()), False
        self._places: dict[str, str] = {}

    def read(
        self,
        arguments: Sequence[str],
        remembered: Callable[[Namespace], Mapping[str, Any]] = lambda given: {},
        options: Sequence[str] = (),
        overrides: Mapping[str, Any] | None = None,
    ) -> tuple[Any, Namespace]:
        """The settings, and all that was given. Of what is `remembered`, the settings and these `options` count."""
        if self._own_defaults:  # Added last, so that the help starts with the command's own options.
            named = f", or the name of one in {self._shipped}" if self._shipped else ""
            self.add_argument("--config", action="config", metavar="FILE", help=f"A YAML file of settings{named}.")
            self.add_argument("--help-all", action="help", help="Show every setting, with its default.")
            self.add_class_arguments(self._settings)
        files, flags = self._separate(arguments)

        def parse() -> Namespace:
            given = self.parse_args([*(f"--config={json.dumps(values)}" for values in files.values()), *flags])
            return self.parse_object(dict(overrides), namespace=given) if overrides else given

        given = parse()
        if given.get("device") == "cpu":  # Before JAX is imported, or it claims the accelerators all the same.
            os.environ["JAX_PLATFORMS"] = "cpu"
        given.config, asked = list(files), given
        names = {*self._own_defaults, *options} - {"batch_size"}  # That one suits a machine, and changes no result.
        earlier = {name: value for name, value in flat_settings(remembered(given)).items() if name in names}
        if earlier:
            self.set_defaults(earlier)
            given = parse()
        if self._presets and given.preset not in (None, earlier.get("preset", self._own_defaults["preset"])):
            self.set_defaults(flat_settings(self._presets[given.preset]))
            given = parse()
        usual = flat_settings(self._presets[given.preset]) if self._presets and given.preset else {}
        kept = (name for name in earlier if given[name] not in (asked[name], usual.get(name, asked[name])))
        if said := ", ".join(f"--{name} {given[name]}" for name in kept):
            log.info("Remembered: %s", said)
        for name, default in self._own_defaults.items():
            # A YAML key left without a value reads as null. The settings that may be null are so by default.
            if default is not None and given.get(name) is None:
                raise UsageError(f"{name} has no value; give one, or leave the setting out")
        given = self.instantiate(given)
        given.config = list(files)
        return self._settings(**{name: given[name] for name in vars(self._settings())}), given

    def format_help(self, *_: Any) -> str:
        """One screen, unless `--help-all` was given."""
        if self._shows_all:
            return super().format_help()
        main = [a for a in self._actions if a.dest in _MAIN or not ("." in a.dest or a.dest in self._own_defaults)]
        main = [
            action for action in main if not any(other.dest.startswith(f"{action.dest}.") for other in self._actions)
        ]
        text = argparse.RawDescriptionHelpFormatter(self.prog, max_help_position=26, width=120)
        text.add_usage(
            " ".join([self.prog, *(str(a.metavar) for a in main if not a.option_strings), "[options]"]), [], []
        )
        text.add_text(f"{self.description}\n\nexample: {self.prog} {self._example}")
        text.add_arguments([action for action in main if action.dest != "help" or action.option_strings[0] != "-h"])
        return text.format_help()

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        if isinstance(inner := ex and ex.__cause__, UsageError):  # A file's error, which jsonargparse has wrapped.
            raise inner
        places = (
            f"{place}: " for name, place in self._places.items() if f'"{name}"' in message or f"'{name}'" in message
        )
        raise UsageError(f"{next(places, '')}{' '.join(message.split())} (see `{self.prog} --help`)") from ex

    def _separate(self, arguments: Sequence[str]) -> tuple[dict[Path, dict[str, Any]], list[str]]:
        """The values of each file, and the flags as the parser spells them: a dash and an underscore are alike."""
        spelt = {flag.replace("_", "-"): flag for action in self._actions for flag in action.option_strings}
        files, flags, words = {}, list[str](), iter(arguments)
        for word in words:
            flag, equals, value = word.partition("=")
            flag = spelt.get(flag.replace("_", "-"), flag)
            if flag == "--config":
                file = self._locate(Path(value if equals else next(words, "")))
                files[file] = self._file_values(file)
            elif flag.startswith("--") and isinstance(self._own_defaults.get(flag[2:]), tuple):
                flags.append(f"{flag}={_listed(value if equals else next(words, ''))}")
            else:
                flags.append(flag + equals + value)
        self._shows_all = "--help-all" in flags
        return files, flags

    def _locate(self, file: Path) -> Path:
        if self._shipped and file.name and not file.is_file() and file.parent in (Path(), Path("train/configs")):
            return shipped if (shipped := self._shipped / file.with_suffix(".yaml").name).exists() else file
        return file

    def _file_values(self, file: Path) -> dict[str, Any]:
        """A section may appear twice, and a setting only with one value."""
        values: dict[str, Any] = {}
        try:
            for name, node in _entries(yaml.compose(read_text(file), yaml.SafeLoader)):
                self._places[name], value = f"{file}, line {node.start_mark.line + 1}", _value(node)
                if isinstance(value, str) and isinstance(self._own_defaults.get(name), tuple):
                    value = [value]
                if not name or values.setdefault(name, value) != value:
                    problem = f"{name} is given twice; keep one" if name else "is not `setting: value`"
                    raise UsageError(f"{self._places[name]}: {problem}")
        except (yaml.YAMLError, RecursionError) as error:
            raise UsageError(f"{file}: is not valid YAML ({' '.join(str(error).split())})") from error
        return values


def _listed(word: str) -> str:
    return word if word.startswith("[") else json.dumps([word])


def _entries(node: yaml.Node | None, name: str = "") -> Iterator[tuple[str, yaml.Node]]:
    if isinstance(node, yaml.MappingNode):
        for key, value in node.value:
            yield from _entries(value, f"{name}.{key.value}".removeprefix(".").replace("-", "_"))
    elif node and (name or node.value):
        yield name, node


def _value(node: yaml.Node) -> Any:
    """Text as it was typed, just as a flag gives it, so that a folder may be called 2024, 007 or no."""
    if isinstance(node, yaml.SequenceNode):
        return [_value(item) for item in node.value]
    if node.tag.endswith(":null"):
        return None
    return (
        {"true": True, "false": False}.get(node.value.lower(), node.value) if node.tag.endswith(":bool") else node.value
    )
