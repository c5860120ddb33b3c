"""Composes six scenes that share a cup, segments them, and draws each step."""

from pathlib import Path

from cbnc_jax.cli.options import Parser, add_device_option
from cbnc_jax.coseg.settings import Preset


def run(arguments: list[str]) -> int:
    parser = Parser(prog="cbnc demo", description=__doc__)
    parser.add_argument("--out", default="cbnc-demo", metavar="DIR", help="The folder for the scenes and the picture.")
    parser.add_argument("--preset", type=Preset, default="default", help="The method and its models.")
    add_device_option(parser)
    given = parser.parse_args(arguments)

    from cbnc_jax import Cosegmenter
    from cbnc_jax.batch.demo import PICTURE, run_demo
    from cbnc_jax.evaluation.overlap import iou

    pairs = run_demo(Path(given.out), Cosegmenter(given.preset, device=given.device))
    overlap = sum(iou(*pair) for pair in pairs) / len(pairs)
    print(f"The masks overlap the shared cup at IoU {overlap:.2f}. See {Path(given.out) / PICTURE}")
    return 0
