"""The antialiased resize. `catalog.geometry.to_stored` depends on the support of its filter."""

import numpy as np
from cykooz_resizer import FilterType, ImageData, PixelType, ResizeAlg, ResizeOptions, Resizer
from numpy.typing import NDArray


def resize_image(pixels: NDArray[np.uint8], size: int) -> NDArray[np.uint8]:
    """Stretch a (height, width) or (height, width, 3) image to `size` pixels on each side."""
    height, width, *channels = pixels.shape
    pixel_type = PixelType.U8x3 if channels else PixelType.U8
    source = ImageData(width, height, pixel_type, pixels.tobytes())
    target = ImageData(size, size, pixel_type)
    Resizer().resize(source, target, ResizeOptions(ResizeAlg.convolution(FilterType.bilinear)))
    return np.frombuffer(target.get_buffer(), np.uint8).reshape(size, size, *channels)
