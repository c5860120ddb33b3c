"""The biased cut in a form that has a gradient: a soft graph, a negative shift, and a linear solve.

The paper's cut has none to speak of. Its thresholded graph is constant almost everywhere, and its 16 eigenvectors
have no derivative where eigenvalues meet. Summing all the eigenvectors instead is a linear system. A negative gamma
makes that positive definite, so conjugate gradients solve it, and a second solve gives its exact gradient.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from cbnc_jax.coseg.cut import affinity, normalised
from cbnc_jax.coseg.settings import PRESETS, CutConfig
from cbnc_jax.errors import UsageError


def soft_biased_cut(
    features: Float[Array, "h w d"],
    seeds: Float[Array, "h w"],
    config: CutConfig | None = None,
    colours: Float[Array, "h w 3"] | None = None,
) -> Float[Array, "h w"]:
    """The vector of `biased_cut` under the `default` preset, differentiable in the features, seeds and colours."""
    config = config or PRESETS["default"].cut
    if config.graph != "soft" or config.gamma >= 0:
        raise UsageError(f"graph is {config.graph} and gamma {config.gamma}; this cut needs soft, and a gamma below 0")
    matvec, root_degree = normalised(affinity(features, config, colours))
    # Centring the seeds leaves out the constant eigenvector.
    bias = root_degree * (seeds.ravel() - jnp.average(seeds.ravel(), weights=jnp.square(root_degree)))
    vector, _ = jax.scipy.sparse.linalg.cg(lambda x: (1 - config.gamma) * x - matvec(x), bias, tol=1e-6)
    return (vector / root_degree).reshape(seeds.shape)
