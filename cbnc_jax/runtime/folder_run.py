"""A run that keeps a result for each photo of a folder: which to make, which to keep, and what to say of them."""

import collections
import contextlib
import dataclasses
import errno
import functools
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from cbnc_jax.errors import CbncError, ImageError, UsageError, log, some_of
from cbnc_jax.io.collection import Collection, output_stems
from cbnc_jax.io.images import read_photo
from cbnc_jax.runtime.corrections import Corrections
from cbnc_jax.runtime.processes import ALONE, Processes
from cbnc_jax.runtime.runner import Job, Stage, each_job, parallel_map, run
from cbnc_jax.store.files import file_digest, fingerprint, json_lines, write_temporary
from cbnc_jax.store.folder import Files, OutputFolder
from cbnc_jax.store.manifest import PRIVATE, Kind, image_folders

SUMMARIES = "/summaries"  # The record of the files that describe a whole run. No photo's path starts with a slash.
RESULTS, MASK = "results.jsonl", "masks/{}.png"

_ERRORS_SHOWN = 10
_SLOW_FILE = 3e-4  # Seconds.
_STOP_THE_RUN = (errno.ENOSPC, errno.EDQUOT, errno.EROFS)  # Any other error of the disk may concern one file.

Row = dict[str, Any]
Render = Callable[[Job], tuple[Row, Files]]


@dataclasses.dataclass(frozen=True)
class Destination:
    """Where a run writes, with whom, and whether it deletes the results of photos that are gone."""

    out: Path
    prune: bool = False
    processes: Processes = ALONE


class Identity(NamedTuple):
    """A photo is its content. One that is `out_of_reach` is taken to be what it was."""

    stat: list[int] | None
    digest: str | None
    error: str | None = None
    out_of_reach: bool = False


class FolderRun:
    """Making one only reads, and refuses what it must. `image` is the path of a photo's main file, round its stem.

    `field` names that file in results.jsonl. `sources` gives the file to read for each photo, if not the photo itself.
    """

    def __init__(
        self,
        photos: Collection,
        to: Destination,
        kind: Kind,
        image: str = MASK,
        field: str = "mask",
        sources: Mapping[str, Path] | None = None,
        origin: str | None = None,
        summaries: Sequence[str] = (RESULTS,),
    ) -> None:
        self.photos, self.to, self._image, self._field, self._sources = photos, to, image, field, sources
        self.folder, self.origin = OutputFolder(to.out, kind, to.processes.number), origin or str(photos.root.resolve())
        self.journal, listed = self.folder.journal, set(photos.paths)
        recorded = {name: self.journal[name].facts.get("stem") for name in self.journal if name[0] != "/"}
        self.missing = sorted(recorded.keys() - listed)
        self.stems = output_stems([*photos.paths, *self.missing], recorded)
        self.identities: dict[str, Identity] = {}
        self._counts: collections.Counter[str] = collections.Counter()
        self._notes: list[tuple[str, dict[str, Any]]] = []
        self.corrections = Corrections(self.folder, self.image)
        if self.folder.manifest and not (to.out / PRIVATE).is_dir():
            raise UsageError(
                f"{to.out}: lacks {PRIVATE}, which tells its files from yours; copy it too, or change --out"
            )
        self.require_apart(image_folders({"kind": kind}))
        self._require_same_photos(list(recorded), listed)
        self.folder.require_replaceable(SUMMARIES, *summaries)

    def image(self, path: str) -> str:
        return self._image.format(self.stems[path])

    def source(self, path: str) -> Path:
        if self._sources is not None and path not in self._sources:
            raise ImageError(f"has no ready-made {self.folder.kind}")
        return self.photos.root / path if self._sources is None else self._sources[path]

    def require_apart(self, folders: Iterable[str]) -> None:
        """Refuses to write images among the photos."""
        root, out = self.photos.root.resolve(), self.to.out.resolve()
        parents = {root / parent for parent in {path.rpartition("/")[0] for path in self.photos.paths}}
        is_the_folder = str(out) == self.origin and len(self.photos) > 1
        if is_the_folder or any(parent.is_relative_to(out / name) for name in folders for parent in parents):
            raise UsageError(f"--out {self.to.out}: the outputs would be mixed with the photos; choose another folder")

    def identify(self, paths: Iterable[str]) -> None:
        todo = [path for path in dict.fromkeys(paths) if path not in self.identities]
        # Threads gain only where files are large or far away. On small ones they queue for the interpreter.
        start = time.perf_counter()
        self.identities |= {path: self._identity(path) for path in todo[:8]}
        workers = None if time.perf_counter() - start > 8 * _SLOW_FILE else 1
        chunks = (todo[first : first + 8] for first in range(8, len(todo), 8))
        for identities in parallel_map(lambda chunk: {path: self._identity(path) for path in chunk}, chunks, workers):
            self.identities |= identities

    def correction(self, path: str) -> str | None:
        """One that was made under another name is found only once the photo has been identified."""
        identity = self.identities.get(path)
        return self.corrections.find(path, identity and identity.digest)

    def is_correction_of_photo(self, path: str, correction: str) -> bool:
        try:
            return self.corrections.is_of(path, lambda: self.source(path), self.identities[path].digest, correction)
        except ImageError:
            return False

    def plan(
        self,
        paths: Sequence[str],
        key: Callable[[str], str],
        is_stale: Callable[[Row], bool] = lambda facts: False,
        **facts: Any,
    ) -> list[Job]:
        """A job for each photo whose result the journal lacks. One that the user corrected has a `correction`."""
        self.identify(paths)
        jobs = []
        for path in paths:
            stat, digest, error, out_of_reach = self.identities[path]
            correction = self.correction(path)
            job = Job(path, path, digest and (fingerprint([digest, correction]) if correction else key(path)))
            wanted = {"key": job.key, "correction": correction, **facts}
            job.facts = wanted | {"stem": self.stems[path], "stat": stat, "digest": digest}
            job.facts["image_id"] = (known := self.journal[path].facts).get("image_id")
            if error or (job.key and known and self.folder.has(path, wanted) and not is_stale(known)):
                learnt: Row = {"error": error, "out_of_reach": out_of_reach or None} | ({} if error else {"stat": stat})
                self._notes += [(path, learnt)] * any(known.get(fact) != value for fact, value in learnt.items())
                self._counts["kept"] += not error
                jobs += self._without_photo(path, facts | {"error": error, "out_of_reach": True}) * out_of_reach
            else:
                jobs.append(job)
        return jobs

    def plan_missing(self, **facts: Any) -> list[Job]:
        """Corrections to the results of photos that are gone."""
        missing = self.missing if self.to.processes.leads and not self.to.prune else ()
        return [job for path in missing for job in self._without_photo(path, facts | self._dead_link(path))]

    @contextlib.contextmanager
    def writing(self, manifest: Mapping[str, Any]) -> Iterator[None]:
        with self.to.processes.writing(self.folder, {"images": self.origin, **manifest}):
            self.say_plans()
            for path in self.missing if self.to.processes.leads else ():
                self._leave(path)
            yield

    def say_plans(self) -> None:
        if self._counts["kept"]:
            log.info("Up to date already: %d of %d.", self._counts["kept"], len(self.photos))
        self.note_plans()

    def note_plans(self) -> None:
        """Records what planning has learnt of the photos that need no job."""
        notes, self._notes = self._notes, []
        for path, facts in notes:
            self.folder.note(path, **facts)

    def complete(
        self, label: str, jobs: Iterable[Job], *stages: Stage, render: Render | None, total: int | None = None
    ) -> None:
        """Runs the stages, and stores what `render` makes of each job. A job that fails keeps its earlier files.

        Without `render`, the jobs have been `drafted`.
        """
        collections.deque(self.completing(jobs, *stages, render=render, label=label, total=total), 0)

    def completing(self, jobs: Iterable[Job], *stages: Stage, render: Render | None, **progress: Any) -> Iterator[Job]:
        """The same, yielding each job once it is recorded."""
        store = each_job(functools.partial(self._store, render or (lambda job: job.value)), None if render else 1)
        for job in run(jobs, *stages, store, **progress):
            if job.error:
                self.folder.note(job.name, error=str(job.error), out_of_reach=None)
            else:
                self._counts[job.value] += 1
            yield job

    def rows(self, paths: Iterable[str] | None = None) -> Iterator[Row]:
        """The lines of results.jsonl, once all processes have done their jobs and the journal is read again."""
        missing = set(self.missing)
        for path in [*(self.photos.paths if paths is None else paths), *self.missing]:
            facts = self.journal[path].facts
            error, is_away = facts.get("error"), path in missing or facts.get("out_of_reach")
            has_result = "row" in facts and not (is_away and self.folder.is_vacant(self.image(path)))
            if error and not (has_result and facts.get("out_of_reach")):
                yield {"path": path, self._field: None, "status": "failed", "source": "model", "error": error}
            elif has_result:
                remarks = {name: value for name, value in {"missing": is_away, "error": error}.items() if value}
                yield facts["row"] | {"source": facts["row"].get("source", "model")} | remarks
            elif not is_away:
                raise CbncError(f"{self.to.out}: has no result for {path}; all processes must share this folder")

    def gather(self) -> None:
        """Waits for the other processes, and reads what they did."""
        self.to.processes.wait_for_all()
        if self.to.processes.count > 1:
            self.journal.read()

    def update(
        self, manifest: Mapping[str, Any], key: Callable[[str], str], stages: Callable[[], list[Stage]], render: Render
    ) -> list[Row]:
        """All of a run that makes one image of each photo. Its networks are loaded only if there is work for them."""
        jobs = self.plan(self.photos.paths[self.to.processes.number :: self.to.processes.count], key)
        corrected, fresh = split_corrections(jobs)
        started = stages() if fresh else []
        with self.writing(manifest):
            self.complete("", corrected + self.plan_missing(), render=self._as_corrected)
            self.complete(f"Making {self.folder.kind}", fresh, *started, render=render)
            self.gather()
            rows = [row | {"key": self.journal[row["path"]].facts.get("key")} for row in self.rows()]
            if self.to.processes.leads:
                self.folder.write(SUMMARIES, {}, {RESULTS: json_lines(rows)})
                self.conclude(rows, self.to.out)
        return rows

    def conclude(self, rows: Sequence[Row], see: Path) -> None:
        """Says what failed, what was redone, what was kept and what is missing."""
        errors = [row for row in rows if "error" in row]
        for row in errors[:_ERRORS_SHOWN]:
            log.warning("%s: %s", row["path"], row["error"])
        if len(errors) > _ERRORS_SHOWN:
            log.warning("%s lists all %d failures.", self.to.out / RESULTS, len(errors))
        self.report_missing([row["path"] for row in rows if row.get("missing") and "error" not in row])
        corrected = sum(row["source"] == "user" for row in rows)
        done = f"Made {self._counts['made']}, redid {self._counts['redone']} and kept {self._counts['kept']}"
        done += " in this process" * (self.to.processes.count > 1) + f"; {corrected} corrected by you" * bool(corrected)
        log.info("%s. In all: %s. See %s", done, tally(rows), see)

    def report_missing(self, paths: Sequence[str]) -> None:
        if self._counts["pruned"]:
            log.info("Deleted the results of %d missing photos.", self._counts["pruned"])
        if paths:
            log.warning("Kept the results of %d missing photos; --prune deletes them: %s", len(paths), some_of(paths))

    def _store(self, render: Render, job: Job) -> str:
        with _failing_alone():
            if correction := job.facts["correction"]:
                self.corrections.claim(job.name, lambda: self.source(job.name), job.facts.get("digest"), correction)
            row, files = render(job)
            is_new = "row" not in self.journal[job.name].facts
            source = "user" if job.facts["correction"] else row.pop("source", "model")
            row = {"path": job.name, self._field: self.image(job.name), **row, "source": source}
            self.folder.write(job.name, {k: v for k, v in job.facts.items() if v is not None} | {"row": row}, files)
        return "made" if is_new else "redone"

    def _as_corrected(self, job: Job) -> tuple[Row, Files]:
        return {"status": "ok"}, {self.image(job.name): None}

    def _identity(self, path: str) -> Identity:
        """The content is read only if the file's size or times have changed. One that failed before is tried first."""
        known, stat, digest = self.journal[path].facts, None, None
        try:
            with contextlib.suppress(OSError):
                file = os.path.join(self.photos.root, path) if self._sources is None else self.source(path)
                status = os.stat(file)
                stat = [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
                digest = (stat == known.get("stat") and known.get("digest")) or file_digest(file)
            digest = digest or self.photos.digests.get(path)
            if digest is None or "error" in known:
                read_photo(self.source(path), 1)
        except ImageError as error:
            return Identity(stat, digest or known.get("digest"), str(error), digest in (None, known.get("digest")))
        return Identity(stat, digest)

    def _without_photo(self, path: str, facts: Row) -> list[Job]:
        """A job if there is a new correction. It has no key, so it is redone when the photo is back."""
        known, correction = self.journal[path].facts, self.corrections.at(path)
        is_new = "row" in known and correction not in (None, known.get("correction"))
        return [Job(path, path, facts=known | facts | {"key": None, "correction": correction})] * is_new

    def _dead_link(self, path: str) -> Row:
        """The facts of a photo that is not listed: behind a dead link to a folder, it is merely out of reach."""
        links = (folder for folder in (self.photos.root / path).parents if folder.is_symlink() and not folder.exists())
        link = next(links, None) if self.journal[path].files else None
        return {"error": link and f"cannot be reached: {link} is a dead link", "out_of_reach": link and True}

    def _leave(self, path: str) -> None:
        """A correction outlasts `--prune`, and so does the memory of which photo it was made for."""
        self.folder.note(path, **(dead_link := self._dead_link(path)))
        is_passed_over = len(self.photos) == 1 and (self.photos.root / path).exists()  # Only one photo was named.
        if self.to.prune and not (dead_link["error"] or is_passed_over):
            record, correction = self.journal[path], self.corrections.at(path)
            facts = {fact: record.facts.get(fact) for fact in ("stem", "digest", "look")} | {"correction": correction}
            self.folder.write(path, facts if correction else {}, {})
            self._counts["pruned"] += bool(record.files)

    def _require_same_photos(self, recorded: Sequence[str], listed: set[str]) -> None:
        """Unrelated photos of the same names would take the place of the results. A folder that moved is the same."""
        earlier = self.folder.manifest.get("images", self.origin)
        if earlier == self.origin or not recorded:
            return
        shared, is_gone = listed.intersection(recorded), not Path(earlier).exists()
        digests = ((self.journal[path].facts.get("digest"), self.photos.root / path) for path in shared)
        is_alike = any(digest == file_digest(photo) if digest else is_gone for digest, photo in digests)
        if not (is_alike and (is_gone or 2 * len(shared) > len(recorded))):
            raise UsageError(f"{self.to.out}: holds {self.folder.kind} of other photos, {earlier}; change --out")


def drafted(render: Render, scratch: Path, job: Job) -> tuple[Row, Files]:
    """What `render` makes, with its files on disk, so that another process has only to put them in place."""
    with _failing_alone():
        row, files = render(job)
        return row, {name: write_temporary(x, scratch) if isinstance(x, bytes) else x for name, x in files.items()}


@contextlib.contextmanager
def _failing_alone() -> Iterator[None]:
    try:
        yield
    except CbncError:
        raise
    except Exception as error:  # Encoders raise many kinds of error, and one photo must not end a run.
        if isinstance(error, OSError) and error.errno in _STOP_THE_RUN:
            raise
        raise ImageError(f"its outputs cannot be written: {' '.join(str(error).split())}") from error


def split_corrections(jobs: Sequence[Job]) -> tuple[list[Job], list[Job]]:
    """Those that follow the user's file, and those that need the model."""
    return [job for job in jobs if job.facts["correction"]], [job for job in jobs if not job.facts["correction"]]


def tally(rows: Iterable[Row]) -> str:
    statuses = collections.Counter(row["status"] for row in rows)
    return ", ".join(f"{statuses[status]} {status}" for status in ("ok", "absent", "failed"))


def current_files(rows: Iterable[Row], out: Path, field: str = "mask") -> dict[str, Path]:
    """The main file of each photo that is there and did not fail."""
    return {row["path"]: out / row[field] for row in rows if "missing" not in row and "error" not in row}


def any_failed(rows: Iterable[Row]) -> bool:
    return any("error" in row for row in rows)
