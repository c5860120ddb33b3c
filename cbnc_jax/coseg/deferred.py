"""A method that imports JAX and loads its networks only once a photo needs them, so that a rerun is quick."""

import functools
from typing import TYPE_CHECKING

from cbnc_jax.coseg.method import Method

if TYPE_CHECKING:
    from cbnc_jax.coseg.pipeline import Pipeline


class Deferred(Method):
    @functools.cached_property
    def pipeline(self) -> "Pipeline":
        from cbnc_jax.coseg.pipeline import Pipeline

        return Pipeline(self.config, self.device)


type Loadable = Deferred | Pipeline


def for_workers(method: Loadable, device: str) -> Deferred | None:
    """The same with nothing loaded, if another process can load it."""
    if isinstance(method, Deferred):
        return type(method)(method.config, device)
    return Deferred(method.config, device) if method.is_built_in else None
