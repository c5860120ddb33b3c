"""The one training loop: data-parallel, in mixed precision, and resumable to the same result."""

import contextlib
import dataclasses
import functools
import itertools
import logging
import math
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint as ocp
from flax import nnx
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Float

from cbnc_jax.errors import CbncError, UsageError, log
from cbnc_jax.runtime.runner import progress_bar
from cbnc_jax.store.files import fingerprint
from train.settings import LoopConfig

_LATE = "Event loop is closed"  # What the remaining writes of a failed checkpoint end with.

Scalars = Mapping[str, Float[Array, ""]]
Loss = Callable[[Any, Any, jax.Array], tuple[Float[Array, ""], Scalars]]


class State(NamedTuple):
    """All that a step changes. The weights are float32, whatever the model computes in."""

    weights: list[jax.Array]
    statistics: list[jax.Array]
    optimiser: optax.OptState


class Trainer[Model: nnx.Module]:
    """Minimises `loss(model, batch, key)`, which also returns scalars to plot, over the `trainable` weights.

    Checkpoints and plots go to a folder under `out` that is named after `inputs`, which identifies the data and the
    other settings. So the same call resumes, and a changed one starts afresh and leaves the earlier one as it was.
    """

    def __init__(
        self,
        model: Model,
        loss: Loss,
        config: LoopConfig,
        steps: int,
        out: Path,
        inputs: Any,
        trainable: nnx.filterlib.Filter = nnx.Param,
    ) -> None:
        require_even_batches(config)
        self.config, self.steps, self.step = config, steps, 0
        settings = dataclasses.asdict(dataclasses.replace(config, save_every=1))
        self.folder = out.resolve() / "training" / fingerprint([inputs, settings, steps])[:12]
        mesh = Mesh(np.array(jax.devices()), ("samples",))
        self._whole, self._split = NamedSharding(mesh, PartitionSpec()), NamedSharding(mesh, PartitionSpec("samples"))

        self._graph, *parts = nnx.split(model, nnx.All(nnx.Param, trainable), nnx.BatchStat, ...)
        (weights, statistics, frozen), self._structures = zip(*map(jax.tree.flatten, parts), strict=True)
        self._dtypes = [weight.dtype for weight in weights]
        self._loss, self._schedule = loss, learning_rate(config, steps)
        self._optimiser = optax.adamw(
            self._schedule, weight_decay=config.weight_decay, mask=[weight.ndim > 1 for weight in weights]
        )

        def begin(weights: list[Array], statistics: list[Array], frozen: list[Array]) -> tuple[State, list[Array]]:
            weights = [weight.astype(jnp.float32) for weight in weights]
            return State(weights, statistics, self._optimiser.init(weights)), frozen

        self._state, self._frozen = jax.jit(begin, out_shardings=self._whole)(
            *jax.device_get((weights, statistics, frozen))
        )
        self._update = jax.jit(self._one_step, donate_argnums=0, out_shardings=self._whole)
        with self._checkpoints() as checkpoints:
            if (saved := checkpoints.latest_step()) is not None:
                # The target is laid out for these devices, whatever the checkpoint was saved from.
                target = ocp.args.StandardRestore(self._state._asdict())
                self._state, self.step = State(**checkpoints.restore(saved, args=target)), saved
                log.info("Resuming at step %d of %d, from %s", saved, steps, self.folder)

    @property
    def model(self) -> Model:
        """A copy of the model as it stands, on this process's first device."""
        weights, statistics, frozen = jax.tree.map(np.array, (*self._state[:2], self._frozen))
        return jax.device_put(self._assemble(weights, statistics, frozen))

    def run(self, batches: Iterable[Any], until: int | None = None) -> None:
        """`batches` holds this process's part of each batch, from step `self.step` on."""
        until = self.steps if until is None else until
        with (
            self._checkpoints() as checkpoints,
            self._plots() as plot,
            progress_bar("Training", until - self.step) as bar,
        ):
            waiting: list[tuple[int, Scalars]] = []
            for batch in itertools.islice(batches, until - self.step):
                batch = jax.tree.map(lambda rows: jax.make_array_from_process_local_data(self._split, rows), batch)
                self._state, scalars = self._update(self._state, self._frozen, batch, np.int32(self.step))
                self.step += 1
                waiting.append((self.step, scalars))
                saving = self.step % self.config.save_every == 0 or self.step == until
                # The check trails by a step, so that the devices never wait for it, and catches up before a save.
                while len(waiting) > (0 if saving else 1):
                    plot(*self._checked(*waiting.pop(0), checkpoints.latest_step()))
                    bar.update()
                if saving:
                    checkpoints.save(self.step, args=ocp.args.StandardSave(self._state._asdict()))
        if self.step < until:
            raise CbncError(f"the batches ran out at step {self.step} of {until}; give an iterator that repeats")

    def _one_step(self, state: State, frozen: list[Array], batch: Any, step: Array) -> tuple[State, Scalars]:
        def objective(weights: list[Array]) -> tuple[Array, tuple[Scalars, list[Array]]]:
            model = self._assemble(weights, state.statistics, frozen)
            loss, scalars = self._loss(model, batch, jax.random.fold_in(jax.random.key(self.config.seed), step))
            return loss, (scalars, jax.tree.leaves(nnx.state(model, nnx.BatchStat)))

        (loss, (scalars, statistics)), gradients = jax.value_and_grad(objective, has_aux=True)(state.weights)
        updates, optimiser = self._optimiser.update(gradients, state.optimiser, state.weights)
        weights = optax.apply_updates(state.weights, updates)
        progress = {"loss": loss, "learning_rate": self._schedule(step), "weight_norm": optax.tree.norm(weights)}
        return State(weights, statistics, optimiser), {**scalars, **progress}

    def _assemble(self, weights: list[Array], statistics: list[Array], frozen: list[Array]) -> Model:
        weights = [weight.astype(dtype) for weight, dtype in zip(weights, self._dtypes, strict=True)]
        return nnx.merge(
            self._graph, *map(jax.tree.unflatten, self._structures, (weights, statistics, frozen), strict=True)
        )

    def _checked(self, step: int, scalars: Scalars, saved: int | None) -> tuple[int, dict[str, float]]:
        values = {name: float(value) for name, value in jax.device_get(scalars).items()}
        if not math.isfinite(values["loss"] + values["weight_norm"]):
            kept = f"the checkpoint of step {saved} is kept in {self.folder}" if saved else "nothing had been saved"
            raise CbncError(f"step {step}: the loss or the weights are not finite, and {kept}; lower the learning rate")
        return step, values

    @contextlib.contextmanager
    def _checkpoints(self) -> Iterator[ocp.CheckpointManager]:
        _report_failures_once()
        options = ocp.CheckpointManagerOptions(max_to_keep=1, cleanup_tmp_directories=True)
        try:
            with ocp.CheckpointManager(self.folder / "checkpoints", options=options) as checkpoints:
                yield checkpoints
        except ValueError as error:
            if str(self.folder) not in str(error):  # TensorStore reports the disk's errors so, and names the file.
                raise
            cause = str(error).partition(" [")[0].rpartition(": ")[2]
            raise CbncError(f"{self.folder}: a checkpoint failed ({cause}); mend that, and run it again") from error

    @contextlib.contextmanager
    def _plots(self) -> Iterator[Callable[[int, dict[str, float]], None]]:
        """Written by this thread: `SummaryWriter`'s own dies on a full disk, and training then waits for it."""
        from tensorboardX.event_file_writer import EventsWriter
        from tensorboardX.proto.event_pb2 import Event, SessionLog
        from tensorboardX.summary import scalar

        def plot(step: int, values: dict[str, float]) -> None:
            for name, value in values.items():
                writer.write_event(Event(wall_time=time.time(), step=step, summary=scalar(name, value)))
            writer.flush()

        if jax.process_index():
            yield lambda step, values: None
            return
        with contextlib.closing(EventsWriter(str(self.folder / "events"))) as writer:
            # What a killed run plotted after its last checkpoint is hidden.
            writer.write_event(Event(step=self.step + 1, session_log=SessionLog(status=SessionLog.START)))
            yield plot


@functools.cache
def _report_failures_once() -> None:
    """A failed checkpoint raises an error. Orbax and TensorStore would also print a traceback for each array."""
    logging.getLogger("absl").addFilter(lambda record: "orbax" not in record.pathname)
    logging.getLogger("concurrent.futures").addFilter(lambda log: not (log.exc_info and str(log.exc_info[1]) == _LATE))
    report = sys.unraisablehook
    sys.unraisablehook = lambda event: None if str(event.exc_value) == _LATE else report(event)


def require_even_batches(config: LoopConfig) -> None:
    if config.batch_size % jax.device_count():
        raise UsageError(f"batch_size is {config.batch_size}; it must be a multiple of {jax.device_count()} devices")


def learning_rate(config: LoopConfig, steps: int) -> optax.Schedule:
    if config.schedule == "cosine":
        decay = optax.cosine_decay_schedule(config.learning_rate, max(steps, 1))
    else:
        drops = {round(share * steps): config.drop for share in config.drop_at}
        decay = optax.piecewise_constant_schedule(config.learning_rate, drops)
    return lambda step: decay(step) * jnp.minimum(1, (step + 1) / (config.warm_up + 1))
