"""The files that the user has corrected, and which photo each was made for."""

import collections
import functools
from collections.abc import Callable
from pathlib import Path

from cbnc_jax.errors import ImageError
from cbnc_jax.io.images import read_photo
from cbnc_jax.io.pixels import look_of, looks_alike
from cbnc_jax.store.files import write_atomically
from cbnc_jax.store.folder import OutputFolder


class Corrections:
    """A correction is named by its digest. `image` gives a photo's main file, which is the one to correct."""

    def __init__(self, folder: OutputFolder, image: Callable[[str], str]) -> None:
        self._folder, self._journal, self._image = folder, folder.journal, image
        self._former: dict[str, str] = {}

    def at(self, path: str) -> str | None:
        return self._folder.edit(path, self._image(path))

    def find(self, path: str, digest: str | None) -> str | None:
        """That under this name, or else, for a photo that is new to it, the latest under any other."""
        if digest not in (None, self._journal[path].facts.get("digest")):
            # The others are dropped, so that many copies of one photo are not all read for each new copy.
            if names := self._by_digest.get(digest):
                names[:] = filter(self.at, names)
            if names:
                self._former[path] = max(names, key=lambda name: self._file(name).lstat().st_mtime_ns)
                return self.at(path) or self.at(self._former[path])
        return self.at(path)

    def settle(self) -> bool:
        """From now on `find` looks at no file that the run may be replacing, and so can be called during it.

        Returns whether the folder has any.
        """
        for names in self._by_digest.values():
            names[:] = filter(self.at, names)
        return any(self._by_digest.values())

    def file(self, path: str) -> Path:
        """That which `find` found."""
        return self._file(path if self.at(path) else self._former.get(path, path))

    def is_of(self, path: str, photo: Callable[[], Path], digest: str | None, correction: str) -> bool:
        """Not if it was made for another photo of this name, and has not been edited since it was refused."""
        known, former = self._journal[path].facts, self._former.get(path)
        is_same = known.get("digest") in (None, digest) or (former and self.at(former) == correction)
        if is_same or known.get("refused", correction) != correction:
            return True
        return bool(known.get("look") and looks_alike(known["look"], look_of(read_photo(photo()).pixels)))

    def claim(self, path: str, photo: Callable[[], Path], digest: str | None, correction: str) -> None:
        """Copies the correction of a renamed photo. Refuses that of another photo."""
        file = self._file(path)
        if not self.is_of(path, photo, digest, correction):
            self._folder.note(path, refused=correction)
            raise ImageError(f"{file}: is your correction for another photo of this name; move it, or edit it anew")
        if self.file(path) != file:
            write_atomically(file, self.file(path).read_bytes())

    def _file(self, path: str) -> Path:
        return self._folder.root / self._image(path)

    @functools.cached_property
    def _by_digest(self) -> dict[str | None, list[str]]:
        paths = collections.defaultdict(list)
        for path in self._journal:
            if path[0] != "/" and (digest := self._journal[path].facts.get("digest")):
                paths[digest].append(path)
        return paths
