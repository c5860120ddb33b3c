import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from cbnc_jax import load_vit
from cbnc_jax.models import folding

SHAPES = st.tuples(st.integers(1, 5000), st.integers(1, 5000))
GRIDS = [(12, 12), (10, 14), (16, 9), (6, 24), (24, 6)]


@given(SHAPES)
def test_a_grid_has_the_photos_proportions_and_nearly_fills_the_square(shape):
    rows, columns = folding.grid_for(shape, 24)
    assert 0.95 * 576 <= rows * columns <= 576
    assert columns / rows == pytest.approx(np.clip(shape[1] / shape[0], 1 / 4, 4), rel=0.12)


@pytest.mark.parametrize("grid", GRIDS)
def test_folded_maps_are_resized_as_pillow_resizes_plain_ones(grid):
    rng = np.random.default_rng(0)
    plain, image = rng.random(grid, np.float32), rng.random((60, 70), np.float32)
    enlarged = jax.jit(folding.as_image, static_argnums=2)(np.resize(plain, (12, 12)), np.array(grid), (60, 70))
    padded = Image.fromarray(np.pad(plain, 3, "edge"))
    expected = padded.resize((70, 60), Image.Resampling.BICUBIC, (3, 3, 3 + grid[1], 3 + grid[0]))
    np.testing.assert_allclose(enlarged, expected, atol=1e-4)
    shrunk = jax.jit(folding.as_patches, static_argnums=2)(image, np.array(grid), (12, 12))
    expected = Image.fromarray(image).resize(grid[::-1], Image.Resampling.BILINEAR)
    np.testing.assert_allclose(folding.unfolded(np.asarray(shrunk), grid), expected, atol=1e-4)


@pytest.mark.parametrize("grid", [(4, 9), (12, 3)])
def test_a_vit_sees_a_folded_photo_as_it_sees_the_photo(vit, grid):
    network, pixels = load_vit(str(vit)), np.random.default_rng(0).integers(256, size=(*8 * np.array(grid), 3))
    folded = network(jnp.asarray(folding.fold_pixels(pixels.astype(np.uint8), 8, 6))[None] / 255, jnp.array([grid]))
    plain = network(jnp.asarray(pixels)[None] / 255)
    np.testing.assert_allclose(folding.unfolded(np.asarray(folded.tokens[0]), grid), plain.tokens[0], atol=1e-4)
