"""Three edge maps of a photo, one a channel."""

from collections.abc import Callable, Mapping
from pathlib import Path

import cv2
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, UInt8

from cbnc_jax.errors import CbncError, UsageError
from cbnc_jax.features.settings import RESNET_18
from cbnc_jax.io.images import Photo
from cbnc_jax.io.pixels import Pixels, resize
from cbnc_jax.models import side_outputs
from cbnc_jax.models.conv import for_inference
from cbnc_jax.models.hed_weights import load_bdcn, load_hed
from cbnc_jax.models.hub import shipped
from cbnc_jax.models.own_files import read_weights
from cbnc_jax.models.resnet_weights import load_resnet
from cbnc_jax.runtime.programs import Devices, Program
from cbnc_jax.runtime.runner import Stage, on_host
from cbnc_jax.sketch import contours
from cbnc_jax.sketch.settings import EdgeConfig

Edges = UInt8[np.ndarray, "H W 3"]

_WEIGHTLESS = {"gradient": contours.gradient_edges, "regions": contours.region_edges, "lines": contours.line_edges}
# An outline lies on the mask's edge, and is a few pixels wide. As a share of the longer side:
_MARGIN = 4 / 256


def detector_stages(config: EdgeConfig, devices: Devices) -> list[Stage]:
    """From a `Photo` to the photo and its maps, which are squares of `config.size` whatever its shape."""
    files, dtype = weight_files(config), devices.dtype(config.precision)
    with devices.default():
        networks = {name: for_inference(_load(name, files[name], dtype)) for name in files.keys() - {"forests"}}
    detectors: dict[str, Callable] = {name: detect for name, detect in _WEIGHTLESS.items() if name in config.detectors}
    detectors |= {"forests": _forests(files["forests"])} if "forests" in files else {}

    def square(photo: Photo) -> Pixels:
        return resize(photo.pixels, (config.size, config.size))

    def finish(photo: Photo, maps: dict[str, np.ndarray]) -> tuple[Photo, Edges]:
        pixels = square(photo)
        maps = maps | {name: detect(pixels) for name, detect in detectors.items()}
        return photo, cv2.merge([cv2.convertScaleAbs(maps[name], alpha=255) for name in config.detectors])

    if not networks:
        return [on_host(lambda photo: finish(photo, {}))]
    return Program(_run_networks, networks, devices, ()).between(square, finish)


def weight_files(config: EdgeConfig) -> dict[str, Path]:
    """The file that each of the chosen detectors reads, if it reads one."""
    given = {name: getattr(config, name) for name in ("hed", "bdcn", "forests")}
    given["learned"] = config.learned or shipped("edges.safetensors")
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
