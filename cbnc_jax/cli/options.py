"""Options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from jsonargparse import Namespace

from cbnc_jax.io.settings import Parser
from cbnc_jax.store.folder import remembered_settings
from cbnc_jax.store.manifest import Kind


def add_group_options(parser: Parser) -> None:
    add = parser.add_argument
    add("images", metavar="IMAGES", help="A folder of photos or of such folders, a photo, or tfds:NAME.")
    add("--group-depth", type=int | None, metavar="N", help="Group by the folders N levels down, with all below each.")
    add_device_option(parser)


def add_out_options(parser: Parser, holds: str) -> None:
    parser.add_argument("--out", required=True, help=f"The folder for {holds}. It remembers its settings.")
    parser.add_argument("--prune", action="store_true", help="Delete the results of photos that are gone.")


def add_device_option(parser: Parser) -> None:
    parser.add_argument("--device", type=Literal["cpu", "gpu", "tpu"] | None, help="cpu, gpu or tpu: use it or fail.")


def recall(kind: Kind) -> Callable[[Namespace], dict[str, Any]]:
    """The settings of the last run into `--out`."""
    return lambda given: remembered_settings(Path(given.out), kind)
