"""Three edge maps of a photo, one a channel."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import cv2
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, UInt8

from cbnc_jax.errors import CbncError, UsageError
from cbnc_jax.features.devices import BatchProgram, batch_size_for
from cbnc_jax.features.settings import RESNET_18
from cbnc_jax.io.pixels import Pixels, resize
from cbnc_jax.models import side_outputs
from cbnc_jax.models.conv import for_inference
from cbnc_jax.models.hed_weights import load_bdcn, load_hed
from cbnc_jax.models.resnet_weights import load_resnet
from cbnc_jax.models.weights_file import read_weights, shipped
from cbnc_jax.sketch import contours
from cbnc_jax.sketch.settings import EdgeConfig

Edges = UInt8[np.ndarray, "H W 3"]

_WEIGHTLESS: dict[str, Callable] = {
    "gradient": contours.gradient_edges,
    "regions": contours.region_edges,
    "lines": contours.line_edges,
}
# An outline lies on the mask's edge, and is a few pixels wide. As a share of the longer side:
_MARGIN = 4 / 256


class EdgeDetector:
    def __init__(self, config: EdgeConfig, devices: Sequence[jax.Device]) -> None:
        self.config = config
        files = weight_files(config)
        networks = {
            name: for_inference(_load(name, files[name], jnp.dtype(config.precision)))
            for name in files.keys() - {"forests"}
        }
        self._on_host = {name: f for name, f in _WEIGHTLESS.items() if name in config.detectors}
        if "forests" in files:
            self._on_host["forests"] = _forests(files["forests"])
        self.batch_size = batch_size_for(devices)
        self._program = BatchProgram(_run_networks, networks, devices, self.batch_size) if networks else None

    def __call__(self, photos: Sequence[UInt8[np.ndarray, "_H _W 3"]]) -> list[Edges]:
        """Takes up to `batch_size` photos. The maps are squares of `config.size`, whatever the photos' shapes."""
        squares = [resize(pixels, (self.config.size, self.config.size)) for pixels in photos]
        edges = []
        for square, maps in zip(squares, self._program(squares) if self._program else [{}] * len(photos), strict=True):
            maps = maps | {name: detect(square) for name, detect in self._on_host.items()}
            edges.append(cv2.merge([cv2.convertScaleAbs(maps[name], alpha=255) for name in self.config.detectors]))
        return edges


def weight_files(config: EdgeConfig) -> dict[str, Path]:
    """The file that each of the chosen detectors reads, if it reads one."""
    given = {
        "learned": config.learned or shipped("edges.safetensors"),
        "hed": config.hed,
        "bdcn": config.bdcn,
        "forests": config.forests,
    }
    return {name: Path(file).expanduser() for name, file in given.items() if file and name in config.detectors}


def mask_edges(edges: Edges, mask: Bool[np.ndarray, "h w"]) -> Edges:
    """Zero outside the mask, which is first grown so that the object keeps its own outline."""
    reach = max(1, round(_MARGIN * max(edges.shape[:2])))
    covered = (resize(mask.view(np.uint8) * np.uint8(255), edges.shape[:2]) > 63).view(np.uint8)
    # A distance transform takes the same time for any reach; a dilation by a disc does not.
    near = cv2.distanceTransform(1 - covered, cv2.DIST_L2, 5) <= reach
    return cv2.bitwise_and(edges, edges, mask=near.view(np.uint8))


def _load(name: str, path: Path, dtype: jnp.dtype) -> nnx.Module:
    if name != "learned":
        return {"hed": load_hed, "bdcn": load_bdcn}[name](path, dtype)
    decoder = read_weights(path, side_outputs.KIND).fill(lambda: side_outputs.EdgeDecoder(dtype, rngs=nnx.Rngs(0)))
    return side_outputs.SideOutputs(load_resnet(RESNET_18, dtype), decoder)


def _run_networks(networks: Mapping[str, Callable], images: UInt8[Array, "n H W 3"]) -> dict[str, Array]:
    return {name: jax.nn.sigmoid(network(images / 255)) for name, network in networks.items()}


def _forests(path: Path) -> Callable[[Pixels], contours.EdgeMap]:
    if not hasattr(cv2, "ximgproc"):
        raise CbncError(
            "Structured Forests need OpenCV's ximgproc: uninstall opencv-python-headless, "
            "and install opencv-contrib-python-headless in its place"
        )
    try:
        model = cv2.ximgproc.createStructuredEdgeDetection(str(path))
    except (cv2.error, SystemError) as error:
        raise UsageError(f"{path}: missing, or not a Structured Forests model; give OpenCV's model.yml.gz") from error
    return lambda pixels: model.detectEdges(pixels / np.float32(255))
