"""Keeps an output folder in step with a review, on one thread: the photo in hand first, and the summaries last."""

import contextlib
import itertools
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import cachetools

from cbnc_jax.batch.segmenting import Segmenting, split_settled
from cbnc_jax.coseg.class_model import ClassModel
from cbnc_jax.coseg.members import Group, Member
from cbnc_jax.errors import CbncError, log
from cbnc_jax.runtime.runner import Job, on_host, run

_AT_A_TIME = 64
_REST = 1.0  # Seconds without an action, after which the summaries are written.


class Follower:
    """All that it makes, `cbnc segment` would make too. `on_result` hears of each photo that is up to date."""

    def __init__(self, segmenting: Segmenting, on_result: Callable[[str], object]) -> None:
        self._segmenting, self._pipeline, self._on_result = segmenting, segmenting.pipeline, on_result
        self._pipeline.memory = _Recent(self._pipeline.config.relevance.sample + _AT_A_TIME)
        self._changed = threading.Condition()
        self._due: dict[str, dict[str, None]] = {}  # The photos of each group, with the most urgent of both last.
        self._retaught: set[str] = set()
        self._groups: dict[str, tuple[str, Group]] = {}
        self._actions, self._summarised, self._quiet_from = 0, -1, 0.0
        self._open, self._is_stopping, self._is_paused, self._rest = "", False, False, _REST
        self.ready: str | None = None  # The group whose features are at hand.
        self.error: str | None = None

    def follow(self, group: str, first: Iterable[str] = (), *, whole: bool = False, retaught: bool = False) -> None:
        """Brings those photos up to date, and then perhaps the `whole` group."""
        with self._changed:
            due = self._due.pop(group, {}) | dict.fromkeys(self._segmenting.photos.groups[group][::-1] if whole else ())
            for path in [*first][::-1]:
                due[path] = due.pop(path, None)
            self._due[group], self.error = due, None
            self._retaught |= {group} if retaught else set()
            self._actions, self._quiet_from = self._actions + 1, time.monotonic() + self._rest
            self._changed.notify_all()

    def open(self, group: str, first: Iterable[str]) -> None:
        """Its features and its model are made ready too, for quick answers."""
        is_new, self._open = group != self._open, group
        self.follow(group, first, whole=is_new)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """It starts on nothing meanwhile, so it sees an action whole, and leaves the processor to the answer."""
        self._is_paused = True
        try:
            yield
        finally:
            with self._changed:
                self._is_paused = False
                self._changed.notify_all()

    def pending(self) -> int:
        """The photos to follow, or one for the summaries."""
        with self._changed:
            return sum(map(len, self._due.values())) or int(self._summarised != self._actions)

    def model(self, group: str) -> ClassModel | None:
        """The latest, which may not yet have learnt from the last action."""
        return self._groups[group][1].model if group in self._groups else None

    def described(self, paths: Iterable[str]) -> dict[str, Member]:
        """Those that can be read."""
        root = self._segmenting.photos.root
        jobs = [Job(Member(Group(), str(root / path)), path) for path in paths]
        stages = on_host(self._pipeline.read), self._pipeline.devices.stage(self._pipeline.describe)
        return {job.name: job.value for job in run(jobs, *stages) if job.is_open}

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """On leaving, it finishes what is due. A second interruption leaves that to the next run."""
        (thread := threading.Thread(target=self._work, daemon=True)).start()
        try:
            yield
        finally:
            with self._changed:
                self._is_stopping, self._open, self._quiet_from = True, "", 0
                self._changed.notify_all()
            if self.pending() > 1:
                log.info("Finishing %d masks. If you interrupt that, `cbnc segment` finishes them.", self.pending())
            thread.join()
        if self.error:
            raise CbncError(self.error)

    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(self._has_work)
                if not self._due and (rest := self._quiet_from - time.monotonic()) > 0:
                    self._changed.wait(rest)
                    continue
                if not self._due and (self.error or not self.pending()):
                    return
                actions, group = self._actions, next(reversed(self._due), None)
                paths = [] if group is None else [*itertools.islice(reversed(self._due[group]), _AT_A_TIME)]
                for retaught in self._retaught:
                    self._segmenting.bases.pop(retaught, None)
                self._retaught.clear()
            try:
                self._summarise(actions) if group is None else self._advance(group, paths, actions)
            except Exception as error:  # The page must hear of it, and the next action tries again.
                log.error("cbnc: %s", error, exc_info=not isinstance(error, CbncError | OSError))
                with self._changed:
                    self.error = f"The masks could not follow ({error}). What you did is saved."
                    self._due.clear()

    def _has_work(self) -> bool:
        return not self._is_paused and bool(self._is_stopping or (self.pending() and not self.error) or self._due)

    def _advance(self, name: str, paths: list[str], actions: int) -> None:
        """Stops at the next action, and leaves the photos due."""

        def is_current(_: object = None) -> bool:
            return actions == self._actions

        segmenting, folder = self._segmenting, self._segmenting.run
        settled, fresh = split_settled(segmenting.plan({name: paths}))
        folder.note_plans()
        folder.complete("", settled, render=segmenting.render_correction)
        self._done(name, {*paths} - {job.name for job in fresh}, actions)
        if (fresh or name == self._open) and (group := self._fitted(name, is_current)):
            members = itertools.takewhile(is_current, segmenting.members(name, group, fresh))
            for job in folder.completing(members, *self._pipeline.segmenting(), render=segmenting.outputs.of_member):
                self._done(name, [job.name], actions)
        with self._changed:
            if is_current() and not self._due[name]:
                del self._due[name]

    def _done(self, name: str, paths: Iterable[str], actions: int) -> None:
        for path in paths:
            with self._changed:
                if actions == self._actions:
                    self._due[name].pop(path, None)
                    self._on_result(path)

    def _fitted(self, name: str, is_current: Callable[[], bool]) -> Group | None:
        """`None` if an action came first. The features that it had described by then are kept."""
        segmenting, basis = self._segmenting, self._segmenting.basis(name)
        key, earlier = self._groups.get(name, (None, None))
        for start in range(0, len(basis.sample), 4):
            if not is_current():
                return None
            self.described(basis.sample[start : start + 4])
        if key != basis.key:
            group = segmenting.group(name)
            group.prior = earlier.prior if earlier else group.prior
            for _ in run(segmenting.members(name, group, []), *self._pipeline.fitting()):
                pass
            self._groups[name] = basis.key, group
        if name == self._open:
            if self.ready is None and (model := self.model(name)):
                for member in self.described(segmenting.sample(name)[:1]).values():
                    self._pipeline.teacher.warm_up(model, member)
            self.ready = name
        return self._groups[name][1]

    def _summarise(self, actions: int) -> None:
        journal, start = self._segmenting.run.journal, time.monotonic()
        made = (path for path in self._segmenting.photos.paths if journal[path].facts.keys() & {"row", "error"})
        self._segmenting.write_summaries(self._segmenting.rows(made))
        self._summarised = actions
        self._rest = max(_REST, 3 * (time.monotonic() - start))  # A large folder's take long.


class _Recent(cachetools.LRUCache):
    """For several threads."""

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self._lock = threading.RLock()

    def get(self, key: Any, default: Any = None) -> Any:
        with self._lock:
            return super().get(key, default)

    def __setitem__(self, key: Any, value: Any) -> None:
        with self._lock:
            super().__setitem__(key, value)
