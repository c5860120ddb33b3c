"""Several machines: who takes which photos, and where they wait for each other. No array crosses the network."""

import atexit
import contextlib
import dataclasses
import heapq
import math
import os
from collections.abc import Iterator, Mapping

import jax

from cbnc_jax.batch.settings import ClusterConfig
from cbnc_jax.errors import CbncError, UsageError

_WEEK_MS = 7 * 24 * 3600 * 1000


@dataclasses.dataclass(frozen=True)
class Cluster:
    process: int = 0
    processes: int = 1

    @property
    def leads(self) -> bool:
        return self.process == 0

    def wait_for_all(self, name: str) -> None:
        """Through the coordination service of `jax.distributed`, which notices a lost process."""
        if self.processes > 1:
            from orbax.checkpoint import multihost  # Slow to import, and one process has no use for it.

            try:
                multihost.get_barrier_sync_fn()(key=name, timeout_ms=_WEEK_MS)
            except jax.errors.JaxRuntimeError as error:
                raise CbncError("another process stopped; run the same command again to resume") from error

    def share(self, groups: Mapping[str, list[str]], smallest_piece: int) -> dict[str, list[str]]:
        """This process's photos by group: largest piece first, each to the process that has least.

        A group is split only if it would unbalance the run, since every process with a piece fits its model anew.
        """
        limit = max(smallest_piece, math.ceil(sum(map(len, groups.values())) / (4 * self.processes)))
        pieces = [(name, paths[i : i + limit]) for name, paths in groups.items() for i in range(0, len(paths), limit)]
        loads = [(0, process) for process in range(self.processes)]
        mine: dict[str, list[str]] = {}
        for name, paths in sorted(pieces, key=lambda piece: -len(piece[1])):
            load, process = loads[0]
            heapq.heapreplace(loads, (load + len(paths), process))
            if process == self.process:
                mine.setdefault(name, []).extend(paths)
        return dict(sorted(mine.items()))


@contextlib.contextmanager
def joined_cluster(config: ClusterConfig) -> Iterator[Cluster]:
    """Enter before anything else uses JAX."""
    if not (config.detect or config.coordinator):
        yield Cluster()
        return
    try:
        jax.distributed.initialize(
            config.coordinator,
            config.processes,
            config.process,
            # Left alone, the coordinator would listen on every interface.
            coordinator_bind_address=os.environ.get("JAX_COORDINATOR_BIND_ADDRESS", config.coordinator),
        )
    except (ValueError, RuntimeError) as error:
        raise CbncError(
            f"the cluster cannot be joined ({error}); give --cluster.coordinator, --cluster.processes "
            "and --cluster.process"
        ) from error
    try:
        yield Cluster(jax.process_index(), jax.process_count())
    except (CbncError, OSError, KeyboardInterrupt) as error:
        # JAX's own exit would wait for the other processes, which are waiting for this one.
        atexit.register(os._exit, 2 if isinstance(error, UsageError) else 1)
        raise
