"""Several machines: who takes which photos, and where they wait for each other. Imports JAX only to join them."""

import atexit
import contextlib
import dataclasses
import heapq
import ipaddress
import itertools
import math
import os
import socket
import threading
from collections.abc import Iterator, Mapping
from typing import Any

from cbnc_jax.errors import CbncError, UsageError, log
from cbnc_jax.store.folder import OutputFolder

_WEEK_MS = 7 * 24 * 3600 * 1000
_barriers = itertools.count()


@dataclasses.dataclass(frozen=True)
class DistributedConfig:
    """Several machines, which share the input and output folders.

    Args:
        detect: Join the SLURM job or TPU pod that JAX detects.
        coordinator: HOST:PORT of process 0, where JAX detects nothing.
        processes: How many processes take part.
        process: The number of this one, from 0.
    """

    detect: bool = False
    coordinator: str | None = None
    processes: int | None = None
    process: int | None = None

    def __post_init__(self) -> None:
        if self.coordinator is None and not self.detect and (self.processes, self.process) != (None, None):
            raise UsageError("--cluster.coordinator is missing; give the HOST:PORT of process 0")
        if self.coordinator is not None and not self.coordinator.rpartition(":")[2].isdigit():
            raise UsageError(f"--cluster.coordinator {self.coordinator}: has no port; give HOST:PORT")
        if self.processes is not None and self.process is not None and not 0 <= self.process < self.processes:
            raise UsageError(f"--cluster.process {self.process}: must be from 0 to {self.processes - 1}")


@dataclasses.dataclass(frozen=True)
class Processes:
    """This process, among those of a run. No array crosses the network."""

    number: int = 0
    count: int = 1

    @property
    def leads(self) -> bool:
        return self.number == 0

    def wait_for_all(self) -> None:
        """Through the coordination service of `jax.distributed`, which notices a lost process."""
        if self.count > 1:
            from orbax.checkpoint import multihost

            errors, key = [], f"cbnc {next(_barriers)}"

            def wait() -> None:
                try:
                    multihost.get_barrier_sync_fn()(key=key, timeout_ms=_WEEK_MS)
                except RuntimeError as error:
                    errors.append(error)

            # On a thread of its own, since the call cannot be interrupted.
            (waiting := threading.Thread(target=wait, daemon=True)).start()
            waiting.join()
            if errors:
                raise CbncError("another process stopped; run the same command again to resume") from errors[0]

    @contextlib.contextmanager
    def writing(self, folder: OutputFolder, manifest: Mapping[str, Any]) -> Iterator[None]:
        """All have made their checks before the leader changes the folder, and are done before it closes it."""
        self.wait_for_all()
        with folder.writing(manifest) if self.leads else contextlib.nullcontext():
            self.wait_for_all()
            with contextlib.nullcontext() if self.leads else folder.writing(manifest):
                yield
            self.wait_for_all()
        self.wait_for_all()

    def share(self, groups: Mapping[str, list[str]], smallest_piece: int) -> dict[str, list[str]]:
        """This process's photos by group: largest piece first, each to the process that has least.

        A group is split only if it would unbalance the run, since every process with a piece fits its model anew.
        """
        limit = max(smallest_piece, math.ceil(sum(map(len, groups.values())) / (4 * self.count)))
        pieces = [(name, paths[i : i + limit]) for name, paths in groups.items() for i in range(0, len(paths), limit)]
        loads = [(0, process) for process in range(self.count)]
        mine: dict[str, list[str]] = {}
        for name, paths in sorted(pieces, key=lambda piece: -len(piece[1])):
            load, process = loads[0]
            heapq.heapreplace(loads, (load + len(paths), process))
            if process == self.number:
                mine.setdefault(name, []).extend(paths)
        return dict(sorted(mine.items()))


ALONE = Processes()


@contextlib.contextmanager
def joined(config: DistributedConfig) -> Iterator[Processes]:
    """Enter before anything else uses JAX."""
    if not (config.detect or config.coordinator):
        yield Processes()
        return
    import jax

    jax.config.update("jax_enable_preemption_service", False)  # It would swallow SIGTERM.
    place = config.coordinator, config.processes, config.process
    method = (
        None if config.detect or None in place else "deactivate"
    )  # Or SLURM's variables would hide all GPUs but one.
    try:
        jax.distributed.initialize(*place, _own_gpus(), method, coordinator_bind_address=_bind_address(config))
    except (ValueError, RuntimeError) as error:
        raise CbncError(
            f"the cluster cannot be joined ({error}); give --cluster.coordinator, --cluster.processes "
            "and --cluster.process"
        ) from error
    try:
        yield Processes(jax.process_index(), jax.process_count())
    except (CbncError, OSError, KeyboardInterrupt) as error:
        # JAX's own exit would wait for the other processes, which are waiting for this one.
        atexit.register(os._exit, 2 if isinstance(error, UsageError) else 1)
        raise


def _bind_address(config: DistributedConfig) -> str | None:
    """`None` has the coordinator listen on every interface, or where JAX_COORDINATOR_BIND_ADDRESS says."""
    if config.coordinator is None or "JAX_COORDINATOR_BIND_ADDRESS" in os.environ:
        return None
    host = config.coordinator.rpartition(":")[0]
    with contextlib.suppress(OSError):  # Debian gives a machine's own name the address 127.0.1.1.
        if (
            host not in ("localhost", address := socket.gethostbyname(host))
            and ipaddress.ip_address(address).is_loopback
        ):
            log.warning("%s is %s here, which no other machine can reach; listening on every interface.", host, address)
            return None
    return config.coordinator


def _own_gpus() -> list[int] | None:
    """Under SLURM, JAX gives each process one GPU, however many its node has to share."""
    gpus = [*range(len(os.environ.get("CUDA_VISIBLE_DEVICES", "").replace(",", " ").split()))]
    if not gpus or "SLURM_STEP_NUM_NODES" not in os.environ or "JAX_LOCAL_DEVICE_IDS" in os.environ:
        return None
    number, tasks, nodes = (int(os.environ[f"SLURM_{name}"]) for name in ("LOCALID", "NTASKS", "STEP_NUM_NODES"))
    sharing = math.ceil(tasks / nodes)
    return gpus if len(gpus) < sharing or "SLURM_GPUS_PER_TASK" in os.environ else gpus[number::sharing]
