"""The shipped transformer's masks on synthetic pairs, made from a benchmark's photos and true masks.

python -m benchmarks.pasted SET [PAIRS]
"""

import sys
from pathlib import Path

from cbnc_jax.batch.annotations import from_masks
from cbnc_jax.batch.collection import collect
from cbnc_jax.batch.counterparts import counterparts
from cbnc_jax.evaluation.layouts import IMAGE_FOLDERS, TRUTH_FOLDERS
from cbnc_jax.features.devices import local_devices
from cbnc_jax.features.streams import parallel_map, usable_cores
from cbnc_jax.io.folders import subfolder
from cbnc_jax.segswap.checkpoints import load_matcher
from cbnc_jax.segswap.descriptors import Describer
from train.segswap_pairs import Pairs
from train.segswap_scores import score_masks
from train.segswap_settings import PairConfig


def main(root: str, count: str = "200") -> None:
    photos, matcher = collect(subfolder(Path(root), IMAGE_FOLDERS)), load_matcher("transformer")
    annotated = from_masks(photos, counterparts(photos, subfolder(Path(root), TRUTH_FOLDERS), "masks"))
    pairs = Pairs(annotated, PairConfig(), Describer(matcher.features, local_devices()), seed=0)
    tests = list(parallel_map(pairs.__getitem__, range(int(count)), usable_cores()))
    for name, value in score_masks(matcher.network, tests).items():
        print(f"{name}: {value:.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
