"""The paper's co-segmentation experiments on any dataset folder, beside the published figures."""

import argparse
from pathlib import Path

import numpy as np

from benchmarks import cached
from benchmarks.cached import Trial
from cbnc_jax import PRESETS
from cbnc_jax.evaluation.metrics import score_image, summarise
from cbnc_jax.io.masks import read_binary_mask
from cbnc_jax.report.tables import text_table
from cbnc_jax.runtime.runner import parallel_map, usable_cores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path, help="holds a folder of photos and one of true masks, each by class")
    parser.add_argument("--preset", choices=["paper", "paper-s16"], default="paper-s16")
    cached.add_options(parser)
    given = parser.parse_args()

    dataset, config, random = (
        cached.read_dataset(given.dataset, given.per_group),
        PRESETS[given.preset],
        np.random.default_rng(0),
    )
    groups = cached.whole_groups(dataset)
    left_out = [Trial(name, [e for e in own if e != one], [one]) for name, own in dataset.items() for one in own]

    def with_outliers(count: int) -> list[Trial]:
        return [Trial(name, own + cached.outliers(dataset, name, count, random), own) for name, own in dataset.items()]

    # The published figures: J and P on PASCAL, then MAE, maximum F and S on CoCA (Tables 1 to 4, and appendix A.1).
    experiments: list[tuple[str, list[Trial], dict, str, str]] = [
        ("CBNC", groups, {}, "64.7 92.0", "0.125 0.528 0.668"),
        ("plain N-cut", groups, {"cut.method": "plain"}, "57.8 90.6", "0.143 0.481 0.637"),
        ("relevance alone", groups, {"cut.method": "none", "refine.method": "none"}, "-", "-"),
        ("ImageNet ViT for both", groups, {"graph_features": vars(config.class_features)}, "-", "0.268 0.321 0.483"),
        ("DINO for both", groups, {"class_features": vars(config.graph_features)}, "-", "0.161 0.465 0.626"),
        ("10 outliers", with_outliers(10), {}, "-", "0.130 0.517 0.660"),
        ("20 outliers", with_outliers(20), {}, "-", "0.135 0.518 0.657"),
        ("leave one out", left_out, {}, "-", "0.124 0.531 0.670"),
    ]
    rows = []
    for name, trials, overrides, *published in experiments:
        outcomes = cached.run(trials, given.cache, given.preset, overrides | {"precision": given.precision})
        scores = {
            group: list(
                parallel_map(
                    lambda p: score_image(p[1].grey_mask(), read_binary_mask(p[0].truth)), pairs, usable_cores()
                )
            )
            for group, pairs in outcomes.items()
        }
        rows.append([name, *summarise(scores).cells(), *published])
    print(text_table(["experiment", "images", "J", "P", "MAE", "max F", "S", "paper: PASCAL", "paper: CoCA"], rows))


if __name__ == "__main__":
    main()
