"""Settings of the edge detectors, of rBTE, and of the classifier's network. Imports no JAX."""

from typing import Literal, get_args

from cbnc_jax.errors import UsageError
from cbnc_jax.features.settings import RESNET_18, AnyPrecision
from cbnc_jax.settings import Settings, require_choice, within

Detector = Literal["learned", "gradient", "regions", "lines", "hed", "bdcn", "forests"]
Threshold = Literal["otsu", "yen", "li", "isodata", "mean"]
Input = Literal["rbte", "cutout", "photo"]
Style = Literal["thin", "ink", "pen"]


class EdgeConfig(Settings):
    """Edge detection.

    Args:
        detectors: For the red, green and blue channels. `[gradient,regions,lines]` uses no weights at all, and
            `[bdcn,hed,forests]` is the paper's.
        size: Photos are resized to a square of this side for detection.
        learned: Your own file from `python -m train.edges`, in place of the shipped one.
        hed: The published file network-bsds500.pytorch.
        bdcn: The published file bdcn_pretrained_on_bsds500.pth.
        forests: OpenCV's Structured Forests file model.yml.gz.
        precision: What matrix products read; auto is the faster on this machine.
    """

    detectors: tuple[Detector, Detector, Detector] = ("regions", "learned", "gradient")
    size: int = within(352, 32, 2048)
    learned: str | None = None
    hed: str | None = None
    bdcn: str | None = None
    forests: str | None = None
    precision: AnyPrecision = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.size % 16:
            raise UsageError(f"size is {self.size}; it must be a multiple of 16")
        for name in self.detectors:
            require_choice("a detector", name, get_args(Detector))
            if name in ("hed", "bdcn", "forests") and getattr(self, name) is None:
                raise UsageError(f"the {name} detector needs its published weights; set {name} to their file")


class GeometryConfig(Settings):
    """The random view of a training sample.

    Args:
        pad: Pad to a square first.
        rotation: The largest angle, in degrees.
        smallest_crop: The least share of the area that a crop keeps.
        mirror: Mirror half of the samples.
        bend: How far parts of a sample move, as a share of its side. People draw no true proportions.
    """

    pad: bool = True
    rotation: float = within(5.0, 0, 180)
    smallest_crop: float = within(0.8, 0.05, 1)
    mirror: bool = True
    bend: float = within(0.0, 0, 0.2)


class RbteConfig(Settings):
    """Randomized binary thin edges. The defaults are the paper's.

    Args:
        channels: The edge map's channels to draw from.
        suppress: Thin the edges by non-maximum suppression.
        thresholds: The methods, or levels from 0 to 255, to draw from. With none, the edges stay grey.
    """

    geometry: GeometryConfig = GeometryConfig()
    channels: tuple[int, ...] = (0, 1, 2)
    suppress: bool = True
    thresholds: tuple[Threshold | float, ...] = get_args(Threshold)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.channels or not set(self.channels) <= {0, 1, 2}:
            raise UsageError(f"channels is {list(self.channels)}; it must list some of 0, 1 and 2")


class SampleConfig(Settings):
    """What the network is shown in training. The defaults are the paper's.

    Args:
        inputs: Drawn from evenly: an rBTE; the object alone, in grey on white; or the plain photo.
        crop_to_object: Centre and scale an rBTE's object, as is done to a sketch.
    """

    inputs: tuple[Input, ...] = ("rbte",)
    crop_to_object: bool = False
    rbte: RbteConfig = RbteConfig()

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.inputs or not set(self.inputs) <= set(get_args(Input)):
            raise UsageError(f"inputs is {list(self.inputs)}; it must list some of {', '.join(get_args(Input))}")


class ClassifierConfig(Settings):
    """The classifier: a backbone with a new linear head.

    Args:
        backbone: A ResNet, a timm ViT or a DINOv2 model: its name on huggingface.co, its folder, or a ResNet's file.
        size: The side of the network's input; for a ViT, a multiple of its patch.
        style: How strokes are shown: `thin`, white on black, as in the paper; `ink`, thinned and dark on white;
            or `pen`, like that but with a sketch's strokes as drawn, and with a ViT's blank patches left out.
        precision: What matrix products read; auto is the faster on this machine.
    """

    backbone: str = RESNET_18
    size: int = within(224, 32, 1024)
    style: Style = "thin"
    precision: AnyPrecision = "auto"
