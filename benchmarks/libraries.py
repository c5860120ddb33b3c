"""The parts that this project writes itself although a library has them, each timed beside the library's."""

import timeit
from collections.abc import Callable
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from skimage import data, filters

from cbnc_jax.features.settings import DINOV2_SMALL
from cbnc_jax.models import vit
from cbnc_jax.models.vit_weights import load_vit
from cbnc_jax.report.tables import text_table
from cbnc_jax.runtime.tuning import keep_freed_memory
from cbnc_jax.sketch import contours, rbte


def milliseconds(call: Callable[[], object], times: int) -> float:
    return 1000 * min(timeit.repeat(call, number=1, repeat=times))


def backbone(dtype: str, attention: Callable) -> float:
    with mock.patch.object(vit, "attention", attention):
        jax.clear_caches()
        network, images = load_vit(DINOV2_SMALL, jnp.dtype(dtype)), jnp.zeros((1, 336, 336, 3))
        tokens = jax.jit(lambda network, images: network(images).tokens)
        return milliseconds(lambda: tokens(network, images).block_until_ready(), 15)


def main() -> None:
    keep_freed_memory()
    times = {
        f"ViT-S at 336 px, {dtype}; jax.nn.dot_product_attention": (
            backbone(dtype, vit.attention),
            backbone(dtype, jax.nn.dot_product_attention),
        )
        for dtype in ("bfloat16", "float32")
    }
    edges = rbte.suppress_non_maxima(np.float32(255) * contours.gradient_edges(data.astronaut()[:448:2, :448:2].copy()))
    times["Li's threshold at 224 px; skimage.filters.threshold_li"] = (
        milliseconds(lambda: rbte.threshold(edges, "li"), 200),
        milliseconds(lambda: filters.threshold_li(edges), 200),
    )
    rows = [[name, f"{ours:.2f}", f"{theirs:.2f}", f"{theirs / ours:.2f}x"] for name, (ours, theirs) in times.items()]
    print(text_table(["ms", "ours", "library", "ratio"], rows))


if __name__ == "__main__":
    main()
