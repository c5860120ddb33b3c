"""Settings of the matchers, of retrieval and of discovery. Imports no JAX."""

import dataclasses
import math
from typing import Literal, get_args

from cbnc_jax.errors import UsageError
from cbnc_jax.features.settings import DINOV2_SMALL, Precision
from cbnc_jax.settings import require_choice, require_range

Architecture = Literal["transformer", "ncnet"]
Layer = Literal["self", "cross"]


@dataclasses.dataclass(frozen=True)
class DescriptorConfig:
    """The frozen features that are matched.

    Args:
        backbone: A DINOv2 model, a timm ViT or a ResNet: its name on huggingface.co, its folder, or a ResNet's file,
            such as MoCo-v2's.
        size: Images are resized to a square of this side, a multiple of the backbone's stride.
        precision: What matrix products read.
    """

    backbone: str = DINOV2_SMALL
    size: int = 448
    precision: Precision = "bfloat16"

    def __post_init__(self) -> None:
        require_range(self, 64, 1024, "size")


@dataclasses.dataclass(frozen=True)
class GeometricConfig:
    """The matcher that needs no training. Distances are in cells.

    Args:
        reach: The radius within which matches must move together; less follows sharper bends, and more is steadier.
        tolerances: How far a match may lie from its neighbours' fit, in each round.
        refinements: Rounds that look again near the fitted place of every cell.
        temperature: How much worse than its best match a cell's match near that place may be.
        least_cosine: Matches below this cosine are no evidence.
        least_share: The share of trusted matches round a cell at which its mask is one half.
    """

    reach: float = 4.0
    tolerances: tuple[float, ...] = (4.0, 2.0, 1.2, 1.2)
    refinements: int = 2
    temperature: float = 0.05
    least_cosine: float = 0.3
    least_share: float = 0.08

    def __post_init__(self) -> None:
        require_range(self, 1e-3, 100, "reach", "temperature", "least_share")
        require_range(self, 0, 100, "refinements")
        if not self.tolerances or min(self.tolerances) <= 0:
            raise UsageError(f"tolerances is {list(self.tolerances)}; it must list one or more positive distances")


@dataclasses.dataclass(frozen=True)
class NetworkConfig:
    """A trained matcher. The defaults are the paper's transformer.

    Args:
        architecture: The cross-image transformer, or Sparse Nc-Net, which has none of the settings below.
        layers: Attention within each image, or to the other image.
        width: Of every layer.
        heads: Of attention.
        positions: The kinds of layer before which positions are added.
        dropout: In training.
        guided: Show the transformer the geometric matcher's answer, and have it predict a correction.
    """

    architecture: Architecture = "transformer"
    layers: tuple[Layer, ...] = ("self", "cross", "self", "cross", "self")
    width: int = 256
    heads: int = 2
    positions: tuple[Layer, ...] = ("self",)
    dropout: float = 0.1
    guided: bool = False

    def __post_init__(self) -> None:
        require_choice("architecture", self.architecture, get_args(Architecture))
        require_range(self, 0, 0.9, "dropout")
        require_range(self, 1, 4096, "width", "heads")
        if self.width % math.lcm(4, self.heads):
            raise UsageError(f"width is {self.width}; it must be a multiple of 4 and of heads, {self.heads}")


@dataclasses.dataclass(frozen=True)
class ScoreConfig:
    """The terms of the paper's equation 3.

    Args:
        masks: Weigh each cell by both images' masks.
        cosine: Weigh it by the cosine of its features and its match's.
    """

    masks: bool = True
    cosine: bool = True


@dataclasses.dataclass(frozen=True)
class MatchConfig:
    """Matching.

    Args:
        matcher: `geometric`, which needs no training; `transformer`, the shipped one; or a run or a file of
            `python -m train.segswap`, or the official checkpoint. A trained matcher brings its own features.
    """

    matcher: str = "geometric"
    features: DescriptorConfig = DescriptorConfig()
    geometric: GeometricConfig = GeometricConfig()
    score: ScoreConfig = ScoreConfig()


@dataclasses.dataclass(frozen=True)
class SearchConfig:
    """Retrieval.

    Args:
        candidates: How many images to re-rank for each query; null is 50, or all with a box or a shortlist.
        detections: With a box, find it in this many of the best matches.
    """

    candidates: int | None = None
    detections: int = 10

    def __post_init__(self) -> None:
        require_range(self, 1, math.inf, "candidates")
        require_range(self, 0, math.inf, "detections")


@dataclasses.dataclass(frozen=True)
class DiscoveryConfig:
    """Discovery.

    Args:
        shortlist: Each image is matched with this many others, the nearest by global descriptor.
        partners: The graph keeps each image's best pairs, this many.
        mirror: Also try each pair with one image mirrored, at twice the cost; null does so for a trained matcher only.
        least_cosine: Matches whose features agree less are dropped; about 0.3 finds things that are merely of a kind.
        least_overlap: A pair is discarded if less of either image is then shared.
        tau: A cell whose mask is above this is a vertex.
        vertices: At most this many for each pair, spread evenly.
        sigma: The distance, in cells, over which an edge of the graph fades.
        duplicates_above: Two images are duplicates if both mean masks are above this.
        eigenvectors: Of each connected part of the graph.
        clusters: The most that k-means makes of each part.
    """

    shortlist: int = 12
    partners: int = 5
    mirror: bool | None = None
    least_cosine: float = 0.6
    least_overlap: float = 0.01
    tau: float = 0.6
    vertices: int = 160
    sigma: float = 1.5
    duplicates_above: float = 0.65
    eigenvectors: int = 32
    clusters: int = 500

    def __post_init__(self) -> None:
        require_range(self, 2, math.inf, "shortlist", "partners")
        require_range(self, 1, 4096, "vertices", "eigenvectors", "clusters")
        require_range(self, 0, 1, "least_cosine", "least_overlap", "tau", "duplicates_above")
        require_range(self, 0.01, 100, "sigma")
