"""Triton's compiler rejects code that its interpreter accepts, and needs no GPU to do so."""

import os
import subprocess
import sys
from unittest.mock import Mock, patch

import torch
import triton
from timm.layers import BatchNormAct2d
from triton.backends.compiler import GPUTarget

from pneumotrain.kernels import batch_norm, pooling

DTYPES_BY_COMPUTE_CAPABILITY = {75: torch.float16, 90: torch.bfloat16}


def compile_kernels(compute_capability, dtype):
    """Compile each launch instead of running it."""
    driver, run = Mock(), triton.JITFunction.run
    driver.get_current_target.return_value = GPUTarget("cuda", compute_capability, 32)
    triton.runtime.driver.set_active(driver)
    layer, inputs = BatchNormAct2d(96), torch.empty(32, 35, 35, 96, dtype=dtype)
    pooled = inputs.new_empty(32, 17, 17, 96)
    with patch.object(triton.JITFunction, "run", lambda *a, **k: run(*a, **k | {"warmup": True})):
        statistics = batch_norm.normalize(layer, inputs, inputs)
        batch_norm.backpropagate(layer, inputs, statistics, inputs, inputs)
        batch_norm.normalize(layer.eval(), inputs, inputs)
        pooling.add_maximum_gradient(pooling.pool_maximum(inputs, pooled), pooled, inputs)
        pooling.pool_average(inputs, inputs)
        pooling.pool_average(inputs, inputs, transposed=True)


def test_the_kernels_compile_for_a_t4_and_an_h100(tmp_path):
    """Triton chooses between its interpreter and its compiler at import, hence the subprocess."""
    environment = {**os.environ, "TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-Werror::UserWarning", __file__], env=environment, check=True)
    assert len(list(tmp_path.rglob("*.cubin"))) == 9 * len(DTYPES_BY_COMPUTE_CAPABILITY)


if __name__ == "__main__":
    for target in DTYPES_BY_COMPUTE_CAPABILITY.items():
        compile_kernels(*target)
