"""Saves what each folder's photos share, for `cbnc segment --class-model`."""

from pathlib import Path

from cbnc_jax.cli.options import Parser, add_photo_options
from cbnc_jax.coseg.loading import add_config_arguments, parse_config


def run(arguments: list[str]) -> int:
    parser = Parser(prog="cbnc fit", usage="%(prog)s IMAGES --out FILE [options]", description=__doc__)
    add_photo_options(parser)
    parser.add_argument("--out", required=True, metavar="FILE", help="The safetensors file to write.")
    add_config_arguments(parser)
    config, given = parse_config(parser, lambda: parser.parse_args(arguments))

    from cbnc_jax import Cosegmenter
    from cbnc_jax.batch.fit import fit_folder

    cosegmenter = Cosegmenter(config, device=given.device)
    return int(bool(fit_folder(given.images, Path(given.out), cosegmenter, given.group_depth)))
