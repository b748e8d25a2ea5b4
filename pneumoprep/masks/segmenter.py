"""The lung segmenter: a small U-Net that runs in NumPy. It sees pixels, never a label.

`tools/train_segmenter.py` trains it and writes its weights.
"""

from collections.abc import Mapping
from functools import cache
from importlib.resources import files

import numpy as np
from numpy.typing import NDArray

type Tensor = NDArray[np.float32]
type Weights = Mapping[str, Tensor]

INPUT_SIDE = 64
ENCODER = ((12, 2, 1), (24, 2, 1), (24, 1, 1))
"""The channels, stride and dilation of each 3x3 convolution down to 16x16 cells."""
CONTEXT = ((48, 2, 1), (48, 1, 1), (48, 1, 2))
"""The same for the convolutions on 8x8 cells."""


@cache
def load_weights() -> Weights:
    with (files("pneumoprep.masks") / "segmenter.npz").open("rb") as file:
        return dict(np.load(file))


def run_network(images: NDArray[np.uint8], weights: Weights) -> tuple[Tensor, Tensor]:
    """Segment (n, INPUT_SIDE, INPUT_SIDE) images. No result depends on the rest of the batch.

    Returns:
        (n, 2, INPUT_SIDE, INPUT_SIDE) probabilities of the lung on the image's left and right,
        and (n,) logits that the image is an upright frontal chest.
    """

    def convolve(name: str, inputs: Tensor, stride: int = 1, dilation: int = 1) -> Tensor:
        outputs = _convolve(inputs, weights[f"{name}.kernel"], stride, dilation)
        outputs += weights[f"{name}.bias"]
        return outputs

    def run_block(name: str, inputs: Tensor, layers: tuple[tuple[int, int, int], ...]) -> Tensor:
        for index, (_, stride, dilation) in enumerate(layers):
            inputs = convolve(f"{name}{index}", inputs, stride, dilation)
            np.maximum(inputs, 0, out=inputs)
        return inputs

    inputs = images.astype(np.float32)[..., None]
    inputs -= inputs.mean(axis=(1, 2), keepdims=True)
    inputs /= inputs.std(axis=(1, 2), keepdims=True) + 1
    fine = run_block("encoder", inputs, ENCODER)
    coarse = run_block("context", fine, CONTEXT)
    fine += _shuffle_pixels(convolve("upsample", coarse), 2).transpose(0, 2, 3, 1)
    logits = _shuffle_pixels(convolve("lungs", run_block("decoder", fine, ENCODER[-1:])), 4)
    chest_logits = convolve("chest", coarse.mean(axis=(1, 2), keepdims=True))
    return (1 + np.tanh(logits / 2)) / 2, chest_logits.ravel()


def _convolve(inputs: Tensor, kernel: Tensor, stride: int, dilation: int) -> Tensor:
    """`inputs` is (n, side, side, in) and `kernel` is (k, k, in, out), with k 1 or 3."""
    count, side, _, channels = inputs.shape
    if len(kernel) == 3:
        padded = np.zeros((count, side + 2 * dilation, side + 2 * dilation, channels), np.float32)
        padded[:, dilation:-dilation, dilation:-dilation] = inputs
        windows = np.lib.stride_tricks.sliding_window_view(padded, (2 * dilation + 1,) * 2, (1, 2))
        inputs = windows[:, ::stride, ::stride, :, ::dilation, ::dilation].transpose(
            0, 1, 2, 4, 5, 3
        )
    side //= stride
    # One product for each image: BLAS rounds differently for other matrix shapes.
    outputs = inputs.reshape(count, side * side, -1) @ kernel.reshape(-1, kernel.shape[-1])
    return outputs.reshape(count, side, side, -1)


def _shuffle_pixels(inputs: Tensor, factor: int) -> Tensor:
    """From (n, side, side, channels * factor²) to (n, channels, side * factor, side * factor)."""
    count, side = inputs.shape[:2]
    cells = inputs.reshape(count, side, side, -1, factor, factor)
    return cells.transpose(0, 3, 1, 4, 2, 5).reshape(count, -1, side * factor, side * factor)
