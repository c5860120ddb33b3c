"""Masks of the object that photos share, with no labels. Names load on first use, so importing this is instant."""

import importlib.util
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cbnc_jax._api import *  # noqa: F403

__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    # Looking for a submodule or a dunder also lands here, and must not load JAX.
    if name == "__all__" or not (name.startswith("_") or importlib.util.find_spec(f"{__name__}.{name}")):
        api = importlib.import_module("cbnc_jax._api")
        if name == "__all__" or name in api.__all__:
            return getattr(api, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __getattr__("__all__")
