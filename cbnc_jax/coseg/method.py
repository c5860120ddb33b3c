"""All that a run must know of its method before any photo needs it. Imports no JAX."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

from cbnc_jax.coseg.settings import CosegConfig, shortened
from cbnc_jax.features.settings import as_keyed
from cbnc_jax.models import hub
from cbnc_jax.store.files import file_digest

# Enough for every network and for the outline. A phone's JPEG decodes to it at a quarter of its side.
WORKING_PIXELS = 750_000


class Method:
    """Settings, the kind of device to run them on, and the weights that they name."""

    def __init__(self, config: CosegConfig, device: str | None = None) -> None:
        self.config, self.device = config, device
        self._folder = Path(config.weights).expanduser() if config.weights else None
        self._has_heads = config.cut.trim or config.relevance.method == "object"
        self._has_network = config.refine.method == "network"

    @functools.cached_property
    def weight_digests(self) -> dict[str, str]:
        """Of the backbones, by name."""
        return {f.model: hub.locate(f.model).sha256 for f in (self.config.class_features, self.config.graph_features)}

    def identity(self) -> dict[str, Any]:
        """The settings that masks depend on, with weights named by their digest."""
        config = self.config
        settings: dict[str, Any] = dataclasses.asdict(config) | {"preset": None, "batch_size": None}
        for features in (settings["class_features"], settings["graph_features"]):
            features["model"] = self.weight_digests.get(features["model"])
        own = [hub.PATCH_HEADS] * self._has_heads + [hub.OUTLINES] * self._has_network
        settings["weights"] = [file_digest(hub.shipped(name, self._folder)) for name in own] or None
        settings["sam"] = config.sam and hub.locate(config.sam).sha256
        return shortened(settings | {"precision": as_keyed(config.precision)})
