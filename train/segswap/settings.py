"""The settings of `python -m train.segswap`. Imports no JAX."""

from typing import Literal

from cbnc_jax.errors import UsageError
from cbnc_jax.segswap.settings import DescriptorConfig, NetworkConfig
from cbnc_jax.settings import Settings, within
from train.settings import LoopConfig

Term = Literal["mask", "transported", "field", "weak", "overlap"]


class PairConfig(Settings):
    """The synthetic pairs.

    Args:
        count: How many there are; an epoch visits each once.
        uses: Pairs that share one source image, which saves computing its features.
        cache: Keep the pairs' features on disk, at two feature maps a pair. Otherwise each visit makes them anew.
        two_objects: The share that get two segments, where the source has two.
        poisson: Blend the segments in; otherwise paste them as they are.
        bend: The share that are warped by a thin-plate spline.
        restyle: The share of images that are restyled.
        adain: A folder with vgg_normalised.pth and decoder.pth, to restyle by AdaIN.
        styles: A folder of images to take styles from; by default, the photos.
    """

    count: int = within(200_000, 1)
    uses: int = within(1, 1)
    cache: bool = False
    two_objects: float = within(0.5, 0, 1)
    poisson: bool = True
    bend: float = within(0.5, 0, 1)
    restyle: float = within(0.5, 0, 1)
    adain: str | None = None
    styles: str | None = None


class LossConfig(Settings):
    """The loss.

    Args:
        terms: The paper's `mask`, `transported` and `field`; `weak`, Nc-Net's own, which needs no truth; and
            `overlap`, a soft IoU, in which a small segment counts as much as a large one.
        field_weight: Of the fields' error.
        overlap_weight: Of the soft IoU.
        negatives: For each positive pair of a batch, this many mismatched ones.
        hide: The share of positives whose pasted image shows only its segments to attention.
    """

    terms: tuple[Term, ...] = ("mask", "transported", "field")
    field_weight: float = within(8.0, 0)
    overlap_weight: float = within(0.2, 0)
    negatives: int = within(3, 0)
    hide: float = within(0.5, 0, 1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.terms:
            raise UsageError("terms is empty; list some of mask, transported, field, weak and overlap")


class MiningConfig(Settings):
    """Hard negatives: unrelated images in which the matcher sees something shared.

    Args:
        pool: Images whose every pair is tried in a round; 0 turns mining off.
        steps: The most steps in a round.
        hard_above: A round takes a step for each pair whose two mean masks sum to more than this.
        drawn_above: Pairs above this are drawn, in proportion to that sum.
        fewest: A pool with no more hard pairs than this is drawn again.
    """

    pool: int = within(0, 0, 10_000)
    steps: int = within(100, 1)
    hard_above: float = 0.1
    drawn_above: float = 0.04
    fewest: int = within(10, 0, 10_000)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 <= self.drawn_above <= self.hard_above:
            raise UsageError(f"drawn_above is {self.drawn_above}; it must be from 0 to hard_above, {self.hard_above}")


class SegSwapTraining(Settings):
    """A matcher's training.

    Args:
        data: A folder of photos.
        masks: The segments: `lost`, which needs no labels; a folder of masks; or a COCO instances file.
        steps: How many batches to train on.
        start_from: A trained matcher to go on from, which brings its own network and features.
        test_pairs: Pairs to test on, made from a twentieth of the photos, which are not trained on.
    """

    data: str | None = None
    masks: str = "lost"
    pairs: PairConfig = PairConfig()
    features: DescriptorConfig = DescriptorConfig()
    network: NetworkConfig = NetworkConfig()
    loss: LossConfig = LossConfig()
    mining: MiningConfig = MiningConfig()
    steps: int = within(200_000, 1)
    start_from: str | None = None
    test_pairs: int = within(200, 0)
    loop: LoopConfig = LoopConfig(batch_size=5, learning_rate=2e-4, warm_up=1000)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.loss.negatives >= self.loop.batch_size:
            raise UsageError(f"negatives is {self.loss.negatives}; it must be below batch_size, {self.loop.batch_size}")
        if self.mining.pool and not 2 <= self.mining.pool < self.pairs.count // self.pairs.uses:
            raise UsageError(f"pool is {self.mining.pool}; it must be from 2 to below the number of source images")
