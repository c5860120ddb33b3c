"""Writes three edge maps of each photo, as the channels of one image. Run it again to resume or to update OUT."""

from pathlib import Path

from cbnc_jax.cli.options import Parser, add_device_option, add_settings, read_settings
from cbnc_jax.sketch.settings import EdgeConfig


def run(arguments: list[str]) -> int:
    parser = Parser(prog="cbnc edges", usage="%(prog)s IMAGES --out OUT [options]", description=__doc__)
    parser.add_argument("images", metavar="IMAGES", help="A folder of photos or of such folders, or a photo.")
    parser.add_argument("--out", required=True, help="The folder for edges/ and results.jsonl.")
    parser.add_argument("--masks", help="Keep the edges inside these masks, from `cbnc segment` or any other tool.")
    add_device_option(parser)
    add_settings(parser, EdgeConfig)
    config, given = read_settings(parser, EdgeConfig, parser.parse_args(arguments))

    from cbnc_jax.batch.collection import collect_apart
    from cbnc_jax.batch.counterparts import counterparts
    from cbnc_jax.batch.edges import EdgeJob, edges_folder
    from cbnc_jax.batch.mirror import conclude

    photos = collect_apart(Path(given.images), None, Path(given.out))
    masks = counterparts(photos, Path(given.masks), "masks") if given.masks else None
    rows = edges_folder(EdgeJob(photos, Path(given.out), masks), config, given.device)
    return conclude(rows, Path(given.out))
