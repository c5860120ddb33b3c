"""Finds what two images share. Writes both masks, the correspondences and a picture, and prints the score."""

import logging
from pathlib import Path

from cbnc_jax.cli.options import Parser, add_device_option, add_settings, read_settings
from cbnc_jax.segswap.settings import MatchConfig

log = logging.getLogger(__name__)


def run(arguments: list[str]) -> int:
    parser = Parser(prog="cbnc match", usage="%(prog)s A B --out OUT [options]", description=__doc__)
    parser.add_argument("a", metavar="A", help="An image.")
    parser.add_argument("b", metavar="B", help="Another.")
    parser.add_argument("--out", required=True, help="The folder for the masks, match.json and match.png.")
    add_device_option(parser)
    add_settings(parser, MatchConfig)
    config, given = read_settings(parser, MatchConfig, parser.parse_args(arguments))

    from cbnc_jax import Matcher
    from cbnc_jax.batch.match import PICTURE, match_files

    match = match_files(Path(given.a), Path(given.b), Path(given.out), Matcher(config, device=given.device))
    print(f"{match.score:.4f}")
    log.info("%d cells match. See %s", len(match.points), Path(given.out) / PICTURE)
    return 0
