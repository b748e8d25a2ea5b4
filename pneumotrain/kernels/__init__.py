"""Inception-v4 with Triton kernels for the layers between its convolutions.

Tensors are (n, height, width, channels), with a multiple of 32 channels. Each may be a channel
slice of a larger tensor, so branches need no concatenation or split. Arithmetic is in fp32. No
kernel uses atomic operations or is tuned at run time, so results are reproducible.
"""
