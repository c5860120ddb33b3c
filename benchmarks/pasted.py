"""The shipped transformer's masks on synthetic pairs, made from a benchmark's photos and true masks.

python -m benchmarks.pasted SET [PAIRS]
"""

import sys
from pathlib import Path

from cbnc_jax.evaluation.folders import IMAGE_FOLDERS, TRUTH_FOLDERS
from cbnc_jax.features.descriptors import Describer
from cbnc_jax.io.collection import collect, subfolder
from cbnc_jax.io.masks import counterparts
from cbnc_jax.runtime.programs import local_devices
from cbnc_jax.runtime.runner import parallel_map
from cbnc_jax.segswap.matching.checkpoints import load_matcher
from cbnc_jax.segswap.synthesis.segments import from_masks
from train.segswap.mining import score_masks
from train.segswap.pairs import Pairs
from train.segswap.settings import PairConfig


def main(root: str, count: str = "200") -> None:
    photos, matcher = collect(subfolder(Path(root), IMAGE_FOLDERS)), load_matcher("transformer")
    annotated = from_masks(photos, counterparts(photos, subfolder(Path(root), TRUTH_FOLDERS), "masks"))
    pairs = Pairs(annotated, PairConfig(), Describer(matcher.features, local_devices()), seed=0)
    tests = list(parallel_map(pairs.__getitem__, range(int(count))))
    for name, value in score_masks(matcher.network, tests).items():
        print(f"{name}: {value:.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
