"""CUDA graph replay, and timing that does not synchronize the host with the device."""

import gc
import time
from collections.abc import Callable
from typing import Self

import torch
from torch import Tensor

WARMUP_CALL_COUNT = 2
"""Compilation, cuDNN's algorithm search and lazy allocations cannot be captured."""


class CudaGraphRunner:
    """Captures a function of tensors as a CUDA graph, and replays it on later calls.

    Shapes, Python values and the addresses of other tensors are captured too: create a new runner
    when they change. The current stream must not be the default one, which cannot be captured.
    """

    def __init__(self) -> None:
        self._graph, self._call_count = torch.cuda.CUDAGraph(), 0

    def run(self, function: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
        """Run the kernels of `function`, which must be the same in every call, exactly once."""
        self._call_count += 1
        if self._call_count <= WARMUP_CALL_COUNT:
            return function(*inputs)
        if self._call_count == WARMUP_CALL_COUNT + 1:
            self._static_inputs = [torch.empty_like(tensor) for tensor in inputs]
            gc.collect()  # destroying a finished job's graph during the capture would invalidate it
            # Capturing on the job's own stream gives the graph its own cuBLAS workspace. The
            # default error mode would fail on CUDA calls from the loader and checkpoint threads.
            with torch.cuda.graph(
                self._graph, stream=torch.cuda.current_stream(), capture_error_mode="thread_local"
            ):
                self._static_output = function(*self._static_inputs)
        for static_input, tensor in zip(self._static_inputs, inputs, strict=True):
            static_input.copy_(tensor)
        self._graph.replay()
        return self._static_output.clone()


class DeviceTimer:
    """Times a block on the device's clock, since the host runs many steps ahead of a GPU."""

    def __init__(self, device: torch.device) -> None:
        self._events = [torch.cuda.Event(True) for _ in range(2) if device.type == "cuda"]

    def __enter__(self) -> Self:
        self._start_time = time.perf_counter()
        if self._events:
            self._events[0].record()
        return self

    def __exit__(self, *_: object) -> None:
        self._end_time = time.perf_counter()
        if self._events:
            self._events[1].record()

    def read_seconds(self) -> float:
        """Wait until the device has finished the block, and return its duration."""
        if not self._events:
            return self._end_time - self._start_time
        self._events[1].synchronize()
        return float(self._events[0].elapsed_time(self._events[1]) / 1000)
