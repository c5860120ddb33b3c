"""Finds the details that three or more images repeat, with their masks, and the images that are duplicates."""

from pathlib import Path

from cbnc_jax.cli.options import Parser, add_device_option, add_settings, read_settings
from cbnc_jax.segswap.settings import DiscoveryConfig, MatchConfig


def run(arguments: list[str]) -> int:
    parser = Parser(prog="cbnc discover", usage="%(prog)s IMAGES --out OUT [options]", description=__doc__)
    parser.add_argument("images", metavar="IMAGES", help="A folder of images, with all below it.")
    parser.add_argument("--out", required=True, help="The folder for clusters.jsonl, the masks and report.html.")
    parser.add_argument("--cache", metavar="DIR", help="Keep the features here, to share them between runs.")
    add_device_option(parser)
    add_settings(parser, MatchConfig)
    parser.add_argument("--discovery", type=DiscoveryConfig, default=DiscoveryConfig())
    config, given = read_settings(parser, MatchConfig, parser.parse_args(arguments))

    from cbnc_jax import Matcher
    from cbnc_jax.batch.collection import collect_apart
    from cbnc_jax.batch.discover import discover_folder

    images = collect_apart(Path(given.images), None, Path(given.out))
    matcher = Matcher(config, device=given.device)
    errors = discover_folder(images, Path(given.out), matcher, given.discovery, given.cache and Path(given.cache))
    return int(bool(errors))
