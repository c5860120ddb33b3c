"""Settings of the matchers, of retrieval and of discovery. Imports no JAX."""

import math
from pathlib import Path
from typing import Literal

from cbnc_jax.errors import UsageError
from cbnc_jax.features.settings import DescriptorConfig
from cbnc_jax.settings import Settings, within

Architecture = Literal["transformer", "ncnet"]
Layer = Literal["self", "cross"]


class GeometricConfig(Settings):
    """The matcher that needs no training. Distances are in patches.

    Args:
        reach: The radius within which matches must move together; less follows sharper bends, and more is steadier.
        tolerances: How far a match may lie from its neighbours' fit, in each round.
        refinements: Rounds that look again near the fitted place of every patch.
        temperature: How much worse than its best match a patch's match near that place may be.
        least_cosine: Matches below this cosine are no evidence.
        least_share: The share of trusted matches round a patch at which its mask is one half.
    """

    reach: float = within(4.0, 1e-3, 100)
    tolerances: tuple[float, ...] = (4.0, 2.0, 1.2, 1.2)
    refinements: int = within(2, 0, 100)
    temperature: float = within(0.05, 1e-3, 100)
    least_cosine: float = 0.3
    least_share: float = within(0.08, 1e-3, 100)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.tolerances or min(self.tolerances) <= 0:
            raise UsageError(f"tolerances is {list(self.tolerances)}; it must list one or more positive distances")


class NetworkConfig(Settings):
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
    width: int = within(256, 1, 4096)
    heads: int = within(2, 1, 4096)
    positions: tuple[Layer, ...] = ("self",)
    dropout: float = within(0.1, 0, 0.9)
    guided: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.width % math.lcm(4, self.heads):
            raise UsageError(f"width is {self.width}; it must be a multiple of 4 and of heads, {self.heads}")


class ScoreConfig(Settings):
    """The terms of the paper's equation 3.

    Args:
        masks: Weigh each patch by both images' masks.
        cosine: Weigh it by the cosine of its features and its match's.
        blanks: Count margins, paper and sky too, as the paper does.
    """

    masks: bool = True
    cosine: bool = True
    blanks: bool = False


class MatchConfig(Settings):
    """Matching.

    Args:
        matcher: `geometric`, which needs no training; `transformer`, the shipped one; or a run or a file of
            `python -m train.segswap`, or the official checkpoint. A trained matcher brings its own features.
        copies: With `geometric`, also look for copies by their keypoints, and prove them on the pixels.
    """

    matcher: str = "geometric"
    features: DescriptorConfig = DescriptorConfig()
    geometric: GeometricConfig = GeometricConfig()
    score: ScoreConfig = ScoreConfig()
    copies: bool = True

    @property
    def finds_copies(self) -> bool:
        return self.copies and self.matcher == "geometric"


class SearchConfig(Settings):
    """Retrieval.

    Args:
        candidates: How many images to re-rank for each query; null is 50, or all with a box or a shortlist.
        detections: With a box, find it in this many of the best matches.
    """

    candidates: int | None = within(None, 1)
    detections: int = within(10, 0)


class DiscoveryConfig(Settings):
    """Discovery. All but `shortlist` and `duplicates_above` are of the paper's graph, and changing one selects it.

    Args:
        shortlist: Each image is tried against this many places; with the graph, the nearest by global descriptor.
        partners: The graph keeps each image's best pairs, this many.
        mirror: Also try each pair with one image mirrored, at twice the cost; null does so for a trained matcher only.
        least_cosine: Matches whose features agree less are dropped; about 0.3 finds things that are merely of a kind.
        least_overlap: A pair is discarded if less of either image is then shared.
        tau: A patch whose mask is above this is a vertex.
        vertices: At most this many for each pair, spread evenly.
        sigma: The distance, in patches, over which an edge of the graph fades.
        duplicates_above: Two images are duplicates if both mean masks are above this.
        eigenvectors: Of each connected part of the graph.
        clusters: The most that k-means makes of each part.
    """

    shortlist: int = within(12, 2)
    partners: int = within(5, 2)
    mirror: bool | None = None
    least_cosine: float = within(0.6, 0, 1)
    least_overlap: float = within(0.01, 0, 1)
    tau: float = within(0.6, 0, 1)
    vertices: int = within(160, 1, 4096)
    sigma: float = within(1.5, 0.01, 100)
    duplicates_above: float = within(0.65, 0, 1)
    eigenvectors: int = within(32, 1, 4096)
    clusters: int = within(500, 1, 4096)

    @property
    def asks_for_graph(self) -> bool:
        return self != DiscoveryConfig(shortlist=self.shortlist, duplicates_above=self.duplicates_above)


def search_folder(results: Path) -> Path:
    """For the page and the cached features of a search's results."""
    if results.is_dir():
        raise UsageError(f"--out {results}: is a folder; name a file, such as found.jsonl")
    return results.with_name(f"{results.stem}_files")
