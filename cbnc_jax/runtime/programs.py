"""Batched functions, compiled once at one shape and run on all local devices."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from cbnc_jax.errors import UsageError
from cbnc_jax.linalg import has_bfloat16
from cbnc_jax.runtime import tuning
from cbnc_jax.runtime.compiled import Kept, keep_compilations_on_disk
from cbnc_jax.runtime.runner import Stage, in_batches, on_host, usable_cores

_BYTES_A_ROW = 150e6  # An estimate, for the largest preset with several batches under way.


@dataclasses.dataclass(eq=False, slots=True)
class OnDevice:
    """A row of a program's output that has stayed where it was computed: `shard[index]`."""

    shard: jax.Array
    index: int


def fetched(rows: Any) -> Any:
    """A pytree with NumPy arrays in place of its `OnDevice` rows."""
    return jax.tree.map(lambda row: np.asarray(row.shard)[row.index] if isinstance(row, OnDevice) else row, rows)


class Devices:
    """Devices that share a batch, with `each` rows for each."""

    def __init__(self, devices: Sequence[jax.Device], each: int | None = None) -> None:
        self.all, self._is_cpu = list(devices), devices[0].platform == "cpu"
        self._each = each or _usual_batch(devices[0])
        self.batch_size = len(devices) * self._each
        self.mesh = Mesh(np.array(devices), ("rows",))
        self.whole, self.split = (NamedSharding(self.mesh, PartitionSpec(*axes)) for axes in ((), ("rows",)))
        # An array that is placed on its one device, and not on a mesh of it, is quicker to make and to pass.
        self.for_weights: Any = self.whole if len(devices) > 1 else devices[0]
        self._for_rows: Any = self.split if len(devices) > 1 else devices[0]

    def dtype(self, precision: str) -> np.dtype:
        """`auto` is bfloat16 where there are instructions for it. Elsewhere that is slower than float32."""
        if precision != "auto":
            return jnp.dtype(precision)
        return jnp.dtype(jnp.bfloat16 if has_bfloat16(self.all[0]) else jnp.float32)

    def default(self) -> contextlib.AbstractContextManager:
        """In this context, weights load onto these devices, and not onto an accelerator that was not asked for."""
        return jax.default_device(self.all[0])

    def stage(self, function: Callable[[list[Any]], Iterable[Any]]) -> Stage:
        """Two batches in flight hide the transfers of an accelerator, and the gaps between a CPU's kernels."""
        return in_batches(function, self.batch_size, max(2, usable_cores() // 2) if self._is_cpu else 2)

    def gather(self, rows: Sequence[Any]) -> Any:
        """Pytrees of NumPy arrays or of `OnDevice` rows, as one batch. Padding repeats real rows, and so is benign."""

        def stack(*leaves: Any) -> jax.Array:
            if not any(isinstance(leaf, OnDevice) for leaf in leaves):
                return jax.device_put(np.stack(leaves), self._for_rows)
            leaves = tuple(x if isinstance(x, OnDevice) else OnDevice(jax.device_put(x[None]), 0) for x in leaves)
            shards = [_shard(leaves[n * self._each :][: self._each], device) for n, device in enumerate(self.all)]
            if len(shards) == 1:
                return shards[0]
            return jax.make_array_from_single_device_arrays((len(leaves), *shards[0].shape[1:]), self.split, shards)

        return jax.tree.map(stack, *rows, *[rows[-1]] * (self.batch_size - len(rows)))


class Program:
    """`function(weights, batch)`, with the batch split over the devices.

    With `settings`, which are all else that the function reads, its trace may be kept on disk.
    """

    def __init__(
        self, function: Callable[[Any, Any], Any], weights: Any, devices: Devices, settings: object = None
    ) -> None:
        keep_compilations_on_disk()
        # Flattened once: walking a Flax module costs a millisecond a call, with the interpreter lock held.
        leaves, structure = jax.tree.flatten(weights)

        def on_one_device(leaves: list[jax.Array], batch: Any) -> Any:
            return function(jax.tree.unflatten(structure, leaves), batch)

        self._function, self._structure, self._settings = function, structure, settings
        self.devices, self._weights = devices, jax.device_put(leaves, devices.for_weights)
        whole, split = devices.whole.spec, devices.split.spec
        on_all = jax.shard_map(
            on_one_device, mesh=devices.mesh, in_specs=(whole, split), out_specs=split, check_vma=False
        )
        self._compiled: Any = jax.jit(on_one_device if len(devices.all) == 1 else on_all)
        if settings is not None and len(devices.all) == 1 and tuning.keeps_traces:
            self._compiled = Kept(on_one_device, [function.__module__, function.__qualname__, settings, structure])

    def __call__(self, rows: Sequence[Any]) -> list[Any]:
        """Takes up to a batch of pytrees, and returns a pytree of NumPy arrays for each."""
        # Copied, or one row that is kept would keep its whole batch alive.
        return self._run(rows, lambda outputs: [map(np.array, output) for output in jax.device_get(outputs)])

    def on_device(self, rows: Sequence[Any]) -> list[Any]:
        """The same, with `OnDevice` rows for the next program in place of arrays."""

        def rows_of(output: jax.Array) -> Iterable[OnDevice]:
            shards = {shard.device: shard.data for shard in output.addressable_shards}
            return (OnDevice(shards[d], index) for d in self.devices.all for index in range(len(shards[d])))

        return self._run(rows, lambda outputs: [*map(rows_of, jax.block_until_ready(outputs))])

    @functools.cached_property
    def single(self) -> "Program":
        """The same for one row at a time, where one or two would be padded to a whole batch."""
        if self.devices.batch_size == 1:
            return self
        weights = jax.tree.unflatten(self._structure, self._weights)
        return Program(self._function, weights, Devices(self.devices.all[:1], 1), self._settings)

    @property
    def stage(self) -> Stage:
        return self.devices.stage(self)

    def between(self, prepare: Callable[[Any], Any], finish: Callable[[Any, Any], Any]) -> list[Stage]:
        """Three stages: a value's row is prepared on the host, and its output is finished there, with the value."""

        def middle(batch: list[tuple[Any, Any]]) -> Iterable[tuple[Any, Any]]:
            values, rows = zip(*batch, strict=True)
            return zip(values, self(rows), strict=True)

        return [on_host(lambda x: (x, prepare(x))), self.devices.stage(middle), on_host(lambda both: finish(*both))]

    def blank_output(self, row: Any) -> Any:
        """Zeros in the shape of the output for a row like `row`. Nothing is compiled."""
        shapes = self._compiled.eval_shape(self._weights, self.devices.gather([row]))
        return jax.tree.map(lambda leaf: np.zeros(leaf.shape[1:], leaf.dtype), shapes)

    def _run(self, rows: Sequence[Any], split: Callable[[list[jax.Array]], list[Iterable[Any]]]) -> list[Any]:
        if not rows:
            return []
        outputs, structure = jax.tree.flatten(self._compiled(self._weights, self.devices.gather(rows)))
        return [jax.tree.unflatten(structure, leaves) for _, *leaves in zip(rows, *split(outputs), strict=False)]


def local_devices(kind: str | None = None, each: int | None = None) -> Devices:
    """This process's devices of one kind; by default, of the best kind that JAX finds."""
    try:
        return Devices(jax.local_devices(backend=kind), each)
    except RuntimeError as error:
        extra = "tpu" if kind == "tpu" else "cuda"
        raise UsageError(
            f"--device {kind}: JAX finds no such device; check its driver and the `{extra}` extra, or use --device cpu"
        ) from error


def _usual_batch(device: jax.Device) -> int:
    """A CPU is fastest on one image, which stays in its cache. Others take 32, or what their memory allows."""
    if device.platform == "cpu":
        return 1
    room = (device.memory_stats() or {}).get("bytes_limit", math.inf) / _BYTES_A_ROW
    return next(size for size in (32, 16, 8, 4, 2, 1) if size <= max(room, 1))


def _shard(rows: Sequence[OnDevice], device: jax.Device) -> jax.Array:
    """A batch that goes on whole is not copied. No program spans devices, so threads cannot deadlock in one."""
    first, last, distinct = rows[0].shard, rows[-1].index, {id(row.shard): row.shard for row in rows}
    moved = {key: x if x.committed and x.device == device else jax.device_put(x, device) for key, x in distinct.items()}
    if len(first) == len(rows) and all(row.shard is first and row.index == min(n, last) for n, row in enumerate(rows)):
        return moved[id(first)]
    return _pick(
        [moved[id(row.shard)] for row in rows], jax.device_put(np.array([row.index for row in rows], np.uint32), device)
    )


@Kept
def _pick(shards: list[jax.Array], indices: jax.Array) -> jax.Array:
    return jnp.stack(
        [jax.lax.dynamic_index_in_dim(shard, indices[n], keepdims=False) for n, shard in enumerate(shards)]
    )
