"""Options that several commands share."""

from typing import Any, Literal, NoReturn

import jsonargparse

from cbnc_jax.errors import UsageError
from cbnc_jax.settings import Config, flat_settings, require_values


class Parser(jsonargparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # A misspelt flag must not pass as an abbreviation, and --print_config would not know the preset's values.
        super().__init__(allow_abbrev=False, print_config=None, exit_on_error=False, **options)

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        try:
            super().error(message, ex)  # It adds which file and line a bad value came from.
        except jsonargparse.ArgumentError as error:
            raise UsageError(f"{' '.join(str(error).split())} (see `{self.prog} --help`)") from error


def add_photo_options(parser: Parser) -> None:
    parser.add_argument(
        "images", metavar="IMAGES", help="A folder of photos or of such folders, a photo, or tfds:NAME."
    )
    parser.add_argument(
        "--group-depth",
        type=int | None,
        metavar="N",
        help="Make one group of each folder N levels down, with all below it. Otherwise every folder is a group.",
    )
    add_device_option(parser)


def add_device_option(parser: Parser) -> None:
    parser.add_argument(
        "--device", type=Literal["cpu", "gpu", "tpu"] | None, help="Use these devices, or fail. Otherwise the best."
    )


def add_settings(parser: Parser, settings: type) -> None:
    parser.add_argument("--config", action="config", help="A YAML file of any of these settings.")
    parser.add_class_arguments(settings)


def read_settings(
    parser: Parser, settings: type[Config], given: jsonargparse.Namespace
) -> tuple[Config, jsonargparse.Namespace]:
    """The settings, and all that was parsed."""
    require_values(given, flat_settings(settings()))
    given = parser.instantiate(given)
    return settings(**{name: given[name] for name in vars(settings())}), given
