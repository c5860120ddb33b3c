"""What every trainer's command line has: a YAML file, dotted flags, an output folder, and a cluster to join."""

import contextlib
import importlib.util
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jsonargparse

from cbnc_jax.batch.settings import ClusterConfig
from cbnc_jax.cli.options import Parser, add_device_option, read_settings
from cbnc_jax.errors import CbncError
from cbnc_jax.io.text import read_text
from cbnc_jax.settings import Config

if TYPE_CHECKING:
    from cbnc_jax.store.folder import OutputFolder

CONFIGS = Path(__file__).parent / "configs"


def parse(
    name: str, description: str | None, settings: type[Config], arguments: list[str]
) -> tuple[Config, jsonargparse.Namespace]:
    """The settings, and the other options. A flag wins over the file, wherever it stands."""
    parser = Parser(prog=f"python -m train.{name}", usage="%(prog)s --config FILE [options]", description=description)
    parser.add_argument("--config", metavar="FILE", help=f"A YAML file of these settings, or one's name in {CONFIGS}.")
    parser.add_argument("--out", metavar="RUN", help="The folder for the run. By default, runs/ and the file's name.")
    add_device_option(parser)
    parser.add_argument("--cluster", type=ClusterConfig, default=ClusterConfig())
    parser.add_class_arguments(settings)
    given = parser.parse_args(arguments)
    if given.config:
        own, shipped = Path(given.config), CONFIGS / Path(given.config).with_suffix(".yaml").name
        is_shipped = not own.is_file() and own.parent in (Path(), Path("train/configs")) and shipped.exists()
        read_text(file := shipped if is_shipped else own)  # Its errors name the cause; the parser's do not.
        given = parser.parse_args(arguments, namespace=parser.parse_path(file, defaults=False))
    config, given = read_settings(parser, settings, given)
    given.out = Path(given.out or Path("runs") / Path(given.config or name).stem)
    return config, given


@contextlib.contextmanager
def run_folder(given: jsonargparse.Namespace, kind: str) -> Iterator[tuple["OutputFolder", Any]]:
    """Readies the process, joins the cluster and locks the run. Enter before anything else uses JAX."""
    if not all(map(importlib.util.find_spec, ("tensorflow", "tensorboardX"))):
        raise CbncError("training needs the `train` extra: pip install 'cbnc-jax[train]'")
    import jax

    from cbnc_jax.batch.cluster import joined_cluster
    from cbnc_jax.features.devices import keep_compilations_on_disk, local_devices
    from cbnc_jax.store.folder import OutputFolder

    if given.device == "cpu":
        jax.config.update("jax_platforms", "cpu")
    keep_compilations_on_disk()
    folder = OutputFolder(given.out, kind)
    with joined_cluster(given.cluster) as cluster, folder.locked() if cluster.leads else contextlib.nullcontext():
        local_devices(given.device)
        if cluster.leads and not folder.read_manifest():
            folder.write_manifest({})
        yield folder, cluster
