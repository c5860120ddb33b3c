"""The descriptors of many images, kept on disk under the digest of each image's content."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import safetensors.numpy
from jaxtyping import Float

from cbnc_jax.batch.progress import progress_bar
from cbnc_jax.errors import ImageError
from cbnc_jax.features.streams import chunked, parallel_map, usable_cores
from cbnc_jax.segswap.matcher import Cells, Matcher
from cbnc_jax.store.files import file_digest, write_atomically


class DescriptorStore:
    """Only the summaries stay in memory. An image that cannot be read gets an entry in `errors`, and nothing else."""

    def __init__(self, folder: Path, matcher: Matcher) -> None:
        self._matcher = matcher
        self._folder = folder / matcher.describer.digest[:12]
        self._files: dict[tuple[Path, bool], Path] = {}
        self.summaries: dict[Path, Float[np.ndarray, " s"]] = {}
        self.errors: dict[Path, str] = {}

    def add(self, paths: Sequence[Path], mirrored: bool = False) -> None:
        todo = [
            path for path in dict.fromkeys(paths) if (path, mirrored) not in self._files and path not in self.errors
        ]
        batches = chunked(todo, self._matcher.describer.batch_size)
        with progress_bar("Describing mirror images" if mirrored else "Describing", len(todo)) as advance:
            for done in parallel_map(lambda batch: self._add_batch(batch, mirrored), batches, usable_cores()):
                advance(done)

    def cells(self, path: Path, mirrored: bool = False) -> Cells:
        return safetensors.numpy.load_file(self._files[path, mirrored])["cells"]

    def _add_batch(self, paths: list[Path], mirrored: bool) -> int:
        missing, photos = [], []
        for path in paths:
            file = self._folder / f"{path.is_file() and file_digest(path)}{'-mirrored' * mirrored}.safetensors"
            try:
                with safetensors.safe_open(file, "numpy") as stored:
                    self._note(path, mirrored, file, stored.get_tensor("summary"))
            except (FileNotFoundError, safetensors.SafetensorError):  # Never written, or cut short by a power cut.
                try:
                    photos.append(self._matcher.read(path).pixels[:, :: -1 if mirrored else 1])
                    missing.append((path, file))
                except ImageError as error:
                    self.errors[path] = str(error)
        for (path, file), descriptor in zip(missing, self._matcher.describer(photos), strict=True):
            write_atomically(file, safetensors.numpy.save(descriptor._asdict()))
            self._note(path, mirrored, file, descriptor.summary)
        return len(paths)

    def _note(self, path: Path, mirrored: bool, file: Path, summary: np.ndarray) -> None:
        self._files[path, mirrored] = file
        if not mirrored:
            self.summaries[path] = summary
