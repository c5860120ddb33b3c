"""All that a user has said of a folder's photos: examples, corrected masks and reviews."""

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from cbnc_jax.errors import ImageError, UsageError, log, some_of
from cbnc_jax.exports.datasets import DATASET_FILES
from cbnc_jax.io.collection import Collection, sample_of
from cbnc_jax.io.examples import read_examples
from cbnc_jax.io.images import read_photo
from cbnc_jax.io.marks import Marks, Region
from cbnc_jax.io.masks import read_binary_mask
from cbnc_jax.io.pixels import look_of, looks_alike
from cbnc_jax.runtime.folder_run import Destination, FolderRun
from cbnc_jax.runtime.reviews import Review, read_reviews
from cbnc_jax.store.manifest import Kind, output_manifest


class Guidance:
    """A corrected mask overrules a photo's marks, and those of a review come after those of `examples`."""

    def __init__(self, run: FolderRun, examples: Path | None = None) -> None:
        self._run, self._examples = run, _read(examples, run) if examples else {}
        self._corrections: dict[str, dict[str, str]] = {}
        self.reviews = self._match(read_reviews(run.to.out))

    def marks(self, path: str) -> Marks | None:
        given, review = self._examples.get(path), self.reviews.get(path)
        return Marks(review.shape, (given.marks if given else ()) + review.marks) if review and review.marks else given

    def verdict(self, path: str) -> str | None:
        return review.verdict if (review := self.reviews.get(path)) else None

    def teachers(self, group: str, most: int) -> dict[str, Any]:
        """The photos that a group's model learns from, each with what its lessons depend on."""
        corrections, paths = self._corrected(group), self._run.photos.groups[group]
        if not (corrections or self.reviews or self._examples):
            return {}
        chosen = sample_of([path for path in paths if path in corrections or self._marked(path)], most)
        self._run.identify(chosen)
        return {
            path: [self._run.identities[path].digest, corrections.get(path) or [*map(stated, self._marked(path))]]
            for path in chosen
        }

    def lessons(self, group: str, path: str) -> list[Marks]:
        """A correction that is of no use fails its own photo, and teaches nothing."""
        if path not in self._corrected(group):
            return self._marked(path)
        with contextlib.suppress(ImageError):
            mask = read_binary_mask(self._run.corrections.file(path))
            if mask.shape == (shape := read_photo(self._run.source(path), 1).shape):
                return [Marks(shape, (Region.of(mask),))]
        return []

    def _marked(self, path: str) -> list[Marks]:
        review = self.reviews.get(path)
        picked = Marks(review.shape, (review.picked,)) if review and review.picked else None
        return [marks for marks in (self.marks(path), picked) if marks]

    def _corrected(self, group: str) -> dict[str, str]:
        """Digests, by photo."""
        if group not in self._corrections:
            run, paths = self._run, self._run.photos.groups[group]
            found = {path: correction for path in paths if (correction := run.correction(path))}
            run.identify(found)
            self._corrections[group] = {
                path: correction for path, correction in found.items() if run.is_correction_of_photo(path, correction)
            }
        return self._corrections[group]

    def _match(self, stored: Mapping[str, Review]) -> dict[str, Review]:
        """A review follows its photo to a new name, and does not pass to another photo of the old one."""
        run, paths = self._run, self._run.photos.paths if stored else []
        reviews = {path: stored[run.stems[path]] for path in paths if run.stems[path] in stored}
        present = {run.stems[path] for path in reviews}
        orphans = {review.digest: review for stem, review in stored.items() if stem not in present}
        run.identify(paths if orphans else reviews)
        if foreign := [path for path, review in reviews.items() if not self._is_of(review, path)]:
            log.warning("Set aside the reviews of photos that have been replaced: %s", some_of(foreign))
        unseen = (path for path in paths if orphans and path not in reviews)
        moved = {path: orphans[digest] for path in unseen if (digest := run.identities[path].digest) in orphans}
        away = {path: stored[run.stems[path]] for path in run.missing if run.stems[path] in stored}
        return away | moved | {path: reviews[path] for path in reviews.keys() - foreign}

    def _is_of(self, review: Review, path: str) -> bool:
        identity = self._run.identities[path]
        if identity.error or identity.digest == review.digest:
            return True
        try:
            photo = read_photo(self._run.source(path))
        except ImageError:
            return True
        return photo.shape == review.shape and bool(review.look and looks_alike(review.look, look_of(photo.pixels)))


def stated(marks: Marks) -> list[Any]:
    """For a key."""
    return [*map(vars, marks.marks)]


def lessons_in(path: Path, photos: Collection) -> dict[str, Sequence[Marks]]:
    """Those of `--examples`, which may also be an output folder, with its corrections, reviews and own examples."""
    if (manifest := output_manifest(path)).get("kind") != Kind.MASKS:
        return {photo: [marks] for photo, marks in read_examples(path, photos).items()}
    run = FolderRun(photos, Destination(path), Kind.MASKS, summaries=())
    guidance = Guidance(run, manifest.get("examples") and Path(manifest["examples"]))
    teachers = ((group, photo) for group in photos.groups for photo in guidance.teachers(group, len(photos)))
    if not (lessons := {photo: own for group, photo in teachers if (own := guidance.lessons(group, photo))}):
        raise UsageError(f"{path}: holds no corrected mask and no mark; for all its masks, give {path / 'masks'}")
    return dict(lessons)


def _read(path: Path, run: FolderRun) -> dict[str, Marks]:
    if not path.exists():
        raise UsageError(f"--examples {path}: is not there; give it anew, or do without with --examples null")
    own = (run.to.out / name for name in ("", "masks", *DATASET_FILES.values()))
    if path.resolve() in (place.resolve() for place in own):
        raise UsageError(f"--examples {path}: is written by this run; give a copy, or just edit the masks in place")
    return {photo: lessons[0] for photo, lessons in lessons_in(path, run.photos).items()}
