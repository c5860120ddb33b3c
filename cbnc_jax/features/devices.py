"""Runs a batched function on all local devices, at one fixed shape."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental.compilation_cache import compilation_cache
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from cbnc_jax.errors import UsageError
from cbnc_jax.features.streams import chunked, parallel_map, usable_cores


def local_devices(kind: str | None = None) -> list[jax.Device]:
    """This process's devices of one kind; by default, of the best kind that JAX finds."""
    try:
        return jax.local_devices(backend=kind)
    except RuntimeError as error:
        extra = "tpu" if kind == "tpu" else "cuda"
        raise UsageError(
            f"--device {kind}: JAX finds no such device; check its driver and the `{extra}` extra, or use --device cpu"
        ) from error


def batch_size_for(devices: Sequence[jax.Device], each: int | None = None) -> int:
    """A CPU is fastest on one image at a time, which stays in its cache."""
    return len(devices) * (each or (1 if devices[0].platform == "cpu" else 32))


def keep_compilations_on_disk() -> None:
    """In the user's cache folder, unless JAX has been given a place already."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
        compilation_cache.set_cache_dir(str(cache / "cbnc-jax/compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        compilation_cache.reset_cache()  # JAX decides at its first compilation whether there is a cache.


def stack_padded(rows: Sequence[Any], size: int) -> Any:
    """Stacks pytrees into one of `size` rows. The padding repeats the last row, so it is as benign as real data."""
    padded = [*rows, *[rows[-1]] * (size - len(rows))]
    return jax.tree.map(lambda *leaves: np.stack(leaves), *padded)


class BatchProgram:
    """`function(weights, batch)`, compiled once, with the batch split over the devices."""

    def __init__(
        self, function: Callable[[Any, Any], Any], weights: Any, devices: Sequence[jax.Device], batch_size: int
    ) -> None:
        keep_compilations_on_disk()
        mesh, whole, split = Mesh(np.array(devices), ("images",)), PartitionSpec(), PartitionSpec("images")
        # Flattened once: walking a Flax module costs a millisecond a call, with the interpreter lock held.
        leaves, structure = jax.tree.flatten(weights)

        def on_one_device(leaves: list[jax.Array], batch: Any) -> Any:
            return function(jax.tree.unflatten(structure, leaves), batch)

        self.batch_size = batch_size
        self._weights = jax.device_put(leaves, NamedSharding(mesh, whole))
        self._compiled = jax.jit(
            jax.shard_map(on_one_device, mesh=mesh, in_specs=(whole, split), out_specs=split, check_vma=False),
            in_shardings=(NamedSharding(mesh, whole), NamedSharding(mesh, split)),
        )

    def export(self, row: Any, platform: str) -> jax.export.Exported:
        """The program for rows like `row`, lowered for `cuda`, `tpu` or `cpu`. The platform need not be present."""
        return jax.export.export(self._compiled, platforms=[platform])(
            self._weights, stack_padded([row], self.batch_size)
        )

    def blank_output(self, row: Any) -> Any:
        """Zeros in the shape of the output for a row like `row`. Nothing is compiled."""
        shapes = self._compiled.eval_shape(self._weights, stack_padded([row], self.batch_size))
        return jax.tree.map(lambda leaf: np.zeros(leaf.shape[1:], leaf.dtype), shapes)

    def __call__(self, rows: Sequence[Any]) -> list[Any]:
        """Takes up to `batch_size` pytrees, and returns a pytree of NumPy arrays for each."""
        if not rows:
            return []
        outputs = self._compiled(self._weights, stack_padded(rows, self.batch_size))
        leaves, structure = jax.tree.flatten(jax.device_get(outputs))
        # Copied, or one row that is kept would keep its whole batch alive.
        return [jax.tree.unflatten(structure, [np.array(leaf[row]) for leaf in leaves]) for row in range(len(rows))]

    def map(self, rows: Iterable[Any]) -> list[Any]:
        """Takes any number of pytrees."""
        return [output for batch in chunked(rows, self.batch_size) for output in self(batch)]

    def stream(self, rows: Iterable[Any]) -> Iterator[Any]:
        """As `map`, lazily. Two batches are under way at once, so that the devices work while the host does."""
        for batch in parallel_map(self, chunked(rows, self.batch_size), min(2, usable_cores())):
            yield from batch
