"""Writes the mask of the object that each folder's photos share. Run it again to resume, or to bring OUT up to date."""

from pathlib import Path
from typing import get_args

from cbnc_jax.batch.settings import ClusterConfig, Export
from cbnc_jax.cli.options import Parser, add_photo_options
from cbnc_jax.coseg.loading import add_config_arguments, parse_config


def run(arguments: list[str]) -> int:
    parser = Parser(prog="cbnc segment", usage="%(prog)s IMAGES --out OUT [options]", description=__doc__)
    add_photo_options(parser)
    parser.add_argument("--out", required=True, help="The folder for masks/, results.jsonl and report.html.")
    parser.add_argument(
        "--export",
        nargs="+",
        action="extend",
        choices=get_args(Export),
        metavar="KIND",
        help=f"Also write any of: {', '.join(get_args(Export))}.",
    )
    parser.add_argument("--class-model", metavar="FILE", help="Apply models from `cbnc fit`, under their preset.")
    parser.add_argument("--sample", type=int | None, metavar="N", help="Try N photos a group; estimate time and disk.")
    add_config_arguments(parser)
    parser.add_argument("--cluster", type=ClusterConfig, default=ClusterConfig())
    if class_model := parser.parse_args(arguments).class_model:
        from cbnc_jax.coseg.model_file import load_class_models

        parser.set_defaults(preset=load_class_models(class_model).preset)
    config, given = parse_config(parser, lambda: parser.parse_args(arguments))

    from cbnc_jax import Cosegmenter
    from cbnc_jax.batch.cluster import joined_cluster
    from cbnc_jax.batch.segment import Job, segment_folder

    with joined_cluster(given.cluster) as cluster:
        job = Job(
            images=given.images,
            out=Path(given.out),
            exports=frozenset(given.export or ()),
            class_model=class_model and Path(class_model),
            group_depth=given.group_depth,
            sample=given.sample,
            cluster=cluster,
        )
        return int(bool(segment_folder(job, Cosegmenter(config, device=given.device)).errors))
