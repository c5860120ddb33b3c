import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

from cbnc_jax.models.porting import StoredTensors, linear_rules


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
@pytest.mark.parametrize("shape", [(5, 3), (1, 4), (4, 1), (1, 1), (2, 3, 4, 4)])
def test_a_stored_weight_of_any_float_type_becomes_its_kernel(tmp_path, dtype, shape):
    weight = np.random.default_rng(0).normal(size=shape).astype(dtype)
    safetensors.numpy.save_file({"layer.weight": weight}, file := tmp_path / "model.safetensors")
    stored = StoredTensors(file)
    assert ([*stored], "layer.bias" in stored) == (["layer.weight"], False)
    kernel = linear_rules("layer", "layer")[0].convert(stored["layer.weight"])
    np.testing.assert_array_equal(kernel, np.einsum("oi...->...io", weight.astype(float)).reshape(-1, shape[0]))
