import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from jax._src.cudnn import fused_attention_stablehlo as cudnn

from cbnc_jax.models import layers
from cbnc_jax.runtime import compiled


@given(st.integers(0, 2**31))
def test_rounding_is_that_of_astype_but_for_ties(seed):
    rng = np.random.default_rng(seed)
    values = np.float32([*rng.normal(size=500) * 10 ** rng.uniform(-30, 30, 500), 0, np.inf, -np.inf, np.nan])
    is_tie = values.view(np.uint32) & 0xFFFF == 0x8000
    ours = np.float32(layers.rounded(jnp.asarray(values), jnp.bfloat16))
    np.testing.assert_array_equal(ours[~is_tie], torch.from_numpy(values).bfloat16().float().numpy()[~is_tie])


def test_rounding_passes_a_gradient():
    assert jax.grad(lambda x: 3 * layers.rounded(x, jnp.bfloat16).astype(jnp.float32))(jnp.float32(0.1)) == 3


def test_gelu_is_pytorchs():
    values = np.linspace(-8, 8, 999, dtype=np.float32)
    np.testing.assert_allclose(layers.gelu(values), torch.nn.functional.gelu(torch.from_numpy(values)), atol=2e-6)


@pytest.mark.parametrize(("dtype", "is_fused"), [(jnp.bfloat16, True), (jnp.float32, False)])
def test_a_gpu_gets_fused_attention_in_a_trace_that_can_be_kept(monkeypatch, dtype, is_fused):
    """Only lowered: an Ampere GPU and its cuDNN are pretended."""
    monkeypatch.setattr(jax.export, "default_export_platform", lambda: "cuda")
    monkeypatch.setattr(layers, "has_bfloat16", lambda _: True)
    monkeypatch.setattr(cudnn, "check_cudnn_version", lambda: 91000)
    monkeypatch.setattr(cudnn, "check_compute_capability", lambda _: True)
    monkeypatch.setattr(cudnn, "is_cuda_compute_capability_equal", lambda _: False)
    attend, heads = jax.jit(lambda x: layers.attention(x, x, x)), jnp.ones((2, 581, 6, 64), dtype)
    export = jax.export.export(attend, platforms=["cuda"], disabled_checks=compiled._FUSED_ATTENTION)
    kept = jax.export.deserialize(export(heads).serialize())
    assert ("cudnn$fmha" in jax.jit(kept.call).trace(heads).lower(lowering_platforms=("cuda",)).as_text()) == is_fused
    np.testing.assert_allclose(attend(heads), 1, atol=1e-5)  # The CPU beside it keeps its own kernel.
