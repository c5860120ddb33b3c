"""Writes the mask of each photo's most salient object, by LOST. Run it again to resume, or to bring OUT up to date."""

from pathlib import Path

from cbnc_jax.cli.options import Parser, add_device_option


def run(arguments: list[str]) -> int:
    parser = Parser(prog="cbnc lost", description=__doc__)
    parser.add_argument("images", metavar="IMAGES", help="A folder of photos or of such folders, or a photo.")
    parser.add_argument("--out", required=True, help="The folder for masks/ and results.jsonl.")
    parser.add_argument("--coarse", action="store_true", help="Leave out the bilateral solver.")
    add_device_option(parser)
    given = parser.parse_args(arguments)

    from cbnc_jax.batch.collection import collect_apart
    from cbnc_jax.batch.lost import lost_folder
    from cbnc_jax.batch.mirror import conclude

    out = Path(given.out)
    return conclude(lost_folder(collect_apart(Path(given.images), None, out), out, not given.coarse, given.device), out)
