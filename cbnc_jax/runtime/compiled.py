"""Programs on disk, so that a later process need neither trace nor compile them."""

import contextlib
import functools
import hashlib
import os
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import filelock
import jax
from jax._src.compilation_cache import decompress_executable
from jax.experimental.compilation_cache import compilation_cache

from cbnc_jax.runtime import tuning
from cbnc_jax.store.files import fingerprint, write_atomically

_FUSED_ATTENTION = [jax.export.DisabledSafetyCheck.custom_call("__cudnn$fmhaSoftmax")]


class Kept[**Arguments, Returned]:
    """`jax.jit` of a function whose trace is kept on disk, where `tuning.keeps_traces`.

    `settings` must say all that the function depends on, other than its arguments and this package's source.
    """

    def __init__(self, function: Callable[Arguments, Returned], settings: object = None) -> None:
        self.jitted, self._name = jax.jit(function), [function.__module__, function.__qualname__, _plain(settings)]
        self._by_shapes: dict[Any, Any] = {}

    def __call__(self, *arguments: Arguments.args, **keywords: Arguments.kwargs) -> Returned:
        if not tuning.keeps_traces:
            return self.jitted(*arguments, **keywords)
        leaves, structure = jax.tree.flatten((arguments, keywords))
        if any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):
            return self.jitted(*arguments, **keywords)
        shapes = structure, *map(jax.typeof, leaves)
        if (known := self._by_shapes.get(shapes)) is not None:
            return known(*leaves)
        with self._traced(leaves, structure) as traced:
            return self._by_shapes.setdefault(shapes, jax.jit(traced.call))(*leaves)

    def eval_shape(self, *arguments: Any) -> Any:
        if not tuning.keeps_traces:
            return self.jitted.eval_shape(*arguments)
        with self._traced(*jax.tree.flatten((arguments, {}))) as traced:
            return jax.tree.unflatten(traced.out_tree, traced.out_avals)

    @contextlib.contextmanager
    def _traced(self, leaves: list[Any], structure: Any) -> Iterator[jax.export.Exported]:
        """The process that traces holds a lock through the context. The others wait, and find the program compiled."""

        def flat(*leaves: Any) -> Returned:
            arguments, keywords = jax.tree.unflatten(structure, leaves)
            return self.jitted(*arguments, **keywords)

        _register_named_tuples()
        types = [jax.ShapeDtypeStruct(t.shape, t.dtype, weak_type=t.weak_type) for t in map(jax.typeof, leaves)]
        device = next((next(iter(leaf.devices())) for leaf in leaves if isinstance(leaf, jax.Array)), jax.devices()[0])
        platform = "cpu" if device.platform == "cpu" else jax.export.default_export_platform()
        key = [_source(), self._name, _plain(structure), str(types), device.device_kind]
        file = _folder() / "traced" / fingerprint(key)
        with contextlib.ExitStack() as stack:
            traced = None
            with contextlib.suppress(OSError):
                stack.enter_context(filelock.FileLock(file.with_suffix(".lock")))
                stored = file.read_bytes()
                if hashlib.sha256(stored[32:]).digest() == stored[:32]:
                    traced = jax.export.deserialize(bytearray(stored[32:]))
                    stack.close()
            if traced is None:
                export = jax.export.export(jax.jit(flat), platforms=[platform], disabled_checks=_FUSED_ATTENTION)
                content = export(*types).serialize()
                with contextlib.suppress(OSError):
                    write_atomically(file, hashlib.sha256(content).digest() + content)
                traced = jax.export.deserialize(content)  # As the next process will, or its compilation is not found.
            yield traced


@functools.cache
def keep_compilations_on_disk() -> None:
    """In the user's cache folder, unless JAX has been given a place already."""
    given = jax.config.values["jax_compilation_cache_dir"]
    folder = Path(given or _folder() / "compiled")
    if given and "://" in given:
        return
    try:
        _remove_truncated(folder)
    except OSError:  # XLA's own caches lie there too, and stop a GPU's compiler if they cannot be written.
        jax.config.update("jax_persistent_cache_enable_xla_caches", "none")
        return
    if not given:
        compilation_cache.set_cache_dir(str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        compilation_cache.reset_cache()  # JAX decides at its first compilation whether there is a cache.


def _plain(value: object) -> str:
    """Without addresses, which differ between processes."""
    return re.sub(" at 0x[0-9a-f]+", "", repr(value))


def _folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "cbnc-jax"


@functools.cache
def _source() -> str:
    """Changes if a trace could: with any file of this package, with its libraries, or with JAX's settings."""
    files = sorted((str(file), file.stat().st_ctime_ns) for file in Path(__file__).parents[1].rglob("*.py"))
    versions = [sys.modules[name].__version__ for name in ("jax", "jaxlib", "flax", "numpy") if name in sys.modules]
    return fingerprint([files, versions, {name: value for name, value in os.environ.items() if name[:4] == "JAX_"}])


def _register_named_tuples() -> None:
    """A trace names the classes of its results."""
    for kind in tuple.__subclasses__():
        if kind.__module__.startswith("cbnc_jax.") and hasattr(kind, "_fields"):
            with contextlib.suppress(ValueError):  # It is registered already.
                jax.export.register_namedtuple_serialization(kind, serialized_name=f"{kind.__module__}.{kind.__name__}")


def _remove_truncated(folder: Path) -> None:
    """JAX writes an entry in place, and never replaces one. Each is checked once, by the next process."""
    folder.mkdir(parents=True, exist_ok=True)
    stamp = folder / "checked"
    checked = stamp.stat().st_mtime_ns if stamp.exists() else 0
    stamp.write_bytes(b"\n")
    for entry in folder.glob("*-cache"):
        try:
            if entry.stat().st_mtime_ns >= checked:
                decompress_executable(entry.read_bytes())
        except Exception:  # Of whichever compressor JAX has found.
            entry.unlink(missing_ok=True)
