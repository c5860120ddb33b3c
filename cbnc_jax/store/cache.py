"""The one cache: named arrays on disk, under a key that changes whenever they would."""

import dataclasses
from pathlib import Path

import numpy as np
import safetensors.numpy

from cbnc_jax.store.files import write_atomically

Arrays = dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Cache:
    """Threads and processes may share it. Nothing is kept under the key `None`."""

    folder: Path

    def get(self, key: str | None, *names: str) -> Arrays | None:
        """The arrays with these names, or else all. `None` if they were never written, or were cut short."""
        if key is None:
            return None
        try:
            with safetensors.safe_open(self.folder / f"{key}.safetensors", "numpy") as file:
                return {name: file.get_tensor(name) for name in names or file.keys()}
        except FileNotFoundError, safetensors.SafetensorError:
            return None

    def put(self, key: str | None, arrays: Arrays) -> None:
        if key is not None:
            content = safetensors.numpy.save({name: np.asarray(array, order="C") for name, array in arrays.items()})
            write_atomically(self.folder / f"{key}.safetensors", content)
