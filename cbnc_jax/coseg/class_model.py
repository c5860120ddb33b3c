"""What a group of photos has in common, small enough to save and to batch."""

import dataclasses

import jax
from jaxtyping import Array, Float

from cbnc_jax.coseg.settings import RelevanceMethod


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class ClassModel:
    """A pytree.

    Attributes:
        mean: Subtracted from features first.
        direction: Points from background to object.
        prototype: The unit feature of the object itself.
        agreement: The cosine with the prototype that the object in a new photo can be expected to reach.
        images: How many photos it was fitted to.
        residual: How far power iteration was from convergence, relative to the eigenvalue.
        method: How it was fitted, which decides how it is applied.
        backbone: Identifies the features, if a `Cosegmenter` fitted it.
    """

    mean: Float[Array, "*n d"]
    direction: Float[Array, "*n d"]
    prototype: Float[Array, "*n d"]
    agreement: Float[Array, "*n"]
    images: Float[Array, "*n"]
    residual: Float[Array, "*n"]
    method: RelevanceMethod = dataclasses.field(metadata={"static": True})
    backbone: str = dataclasses.field(default="", metadata={"static": True})
