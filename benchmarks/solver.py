"""The Lanczos cut beside the baseline's dense `eigh`, on the same real graphs."""

import argparse
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg

from cbnc_jax import Cosegmenter, CutConfig, biased_cut
from cbnc_jax.coseg.cut import affinity
from cbnc_jax.evaluation.metrics import iou


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, nargs="+", help="the photos of one group")
    photos = parser.parse_args().photos
    cosegmenter, config, cut = Cosegmenter("paper-s16"), CutConfig(), jax.jit(biased_cut)
    keys = [features.for_graph.features for features in cosegmenter.describe(photos)]
    graphs = [(jnp.asarray(k), jnp.asarray(result.seeds)) for k, result in zip(keys, cosegmenter(photos), strict=True)]
    graphs = [graph for graph in graphs if graph[1].any()]

    jax.block_until_ready(cut(*graphs[0]))
    start = time.perf_counter()
    vectors = [np.ravel(cut(*graph).vector) for graph in graphs]  # This time includes building the graph.
    ours, dense, overlaps = time.perf_counter() - start, 0.0, []
    for (features, seeds), vector in zip(graphs, vectors, strict=True):
        weights = np.asarray(affinity(features, config), np.float64)
        degree = np.diag(weights.sum(1))
        laplacian = degree - weights
        start = time.perf_counter()
        values, basis = scipy.linalg.eigh(laplacian, degree, subset_by_index=[1, config.eigenvectors])
        dense += time.perf_counter() - start
        expected = basis @ (basis.T @ degree @ np.ravel(seeds) / (values - config.gamma))
        a, b = vector > vector.mean(), expected > expected.mean()
        overlaps.append(iou(a, b))
    print(
        f"{len(graphs)} graphs: Lanczos {1000 * ours / len(graphs):.1f} ms, eigh {1000 * dense / len(graphs):.1f} ms, "
        f"{dense / ours:.1f}x; mask IoU {np.mean(overlaps):.4f} on average, {min(overlaps):.4f} at worst"
    )


if __name__ == "__main__":
    main()
