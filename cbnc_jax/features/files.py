"""Features of many files, on disk under their digests."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from cbnc_jax.errors import CbncError, ImageError
from cbnc_jax.io.images import Photo
from cbnc_jax.runtime.runner import Job, Stage, cached, each_job, on_host, run
from cbnc_jax.store.cache import Arrays, Cache
from cbnc_jax.store.files import file_digest


class FileFeatures:
    """An image that cannot be read gets an entry in `errors`, and nothing else."""

    def __init__(self, folder: Path, read: Callable[[Path], Photo]) -> None:
        self.cache, self._read = Cache(folder), read
        self.keys: dict[tuple[Path, bool], str | None] = {}
        self.errors: dict[Path, str] = {}

    def _added(
        self, paths: Sequence[Path], stages: Sequence[Stage], name: str, label: str, mirrored: bool = False
    ) -> Iterator[tuple[Path, Arrays | None]]:
        """`stages` lead from pixels to a named tuple of arrays. Only that of `name` is read back from the cache."""

        def identify(job: Job) -> Path:
            if (digest := file_digest(job.value)) is None:
                self._read(job.value)  # It names the cause.
                raise ImageError("cannot be read")
            job.key = digest + "-mirrored" * mirrored
            return job.value

        read = on_host(lambda path: self._read(path).pixels[:, :: -1 if mirrored else 1])
        compute = cached(self.cache, "images", read, *stages, on_host(lambda made: made._asdict()), names=(name,))
        todo = [path for path in dict.fromkeys(paths) if path not in self.errors]
        for job, path in zip(run([*map(Job, todo)], each_job(identify), *compute, label=label), todo, strict=True):
            if job.error:
                self.errors[path] = str(job.error)
            else:
                self.keys[path, mirrored] = job.key
            yield path, None if job.error else job.value

    def _arrays(self, path: Path, mirrored: bool = False, *names: str) -> Arrays:
        if (arrays := self.cache.get(self.keys[path, mirrored], *names)) is None:
            raise CbncError(f"{self.cache.folder}: was changed during the run; run the same command again")
        return arrays
