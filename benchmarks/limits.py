"""What a job's arithmetic alone takes on this machine: its networks' products, and decoding its files."""

import time
from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from cbnc_jax.runtime.runner import usable_cores


def vit(side: int, patch: int = 14, blocks: int = 12, width: int = 384) -> float:
    """Operations in the products of one image."""
    tokens = (side // patch) ** 2
    return blocks * (24 * tokens * width**2 + 4 * tokens**2 * width)


def resnet_18(side: int) -> float:
    return 3.6e9 * (side / 224) ** 2


def product_rate() -> float:
    """Operations a second in a large product of the type that suits this machine, at best."""
    import jax
    import jax.numpy as jnp

    from cbnc_jax.linalg import mixed_matmul
    from cbnc_jax.runtime.programs import local_devices

    size, product, seconds = 2048, jax.jit(mixed_matmul), []
    matrix = jnp.ones((size, size), local_devices().dtype("auto"))
    for _ in range(20):
        start = time.perf_counter()
        product(matrix, matrix).block_until_ready()
        seconds.append(time.perf_counter() - start)
    return 2 * size**3 / min(seconds)


def decoding_seconds(files: Sequence[Path]) -> float:
    """On all cores, at the smallest size that the format offers."""
    start = time.perf_counter()
    for file in files:
        with Image.open(file) as image:
            image.draft("RGB", (1, 1))
            image.load()
    return (time.perf_counter() - start) / usable_cores()
