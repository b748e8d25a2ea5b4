"""A CUDA stream and random generators for each job, so that jobs can share a device."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

import torch

from pneumotrain.classifier import Steps


class JobStream:
    """A job's own copy of torch's ambient state: the current stream and the default generators."""

    def __init__(self, device: torch.device) -> None:
        self._cpu_rng_state = torch.get_rng_state()
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        if self._stream is not None:
            self._cuda_generator = torch.cuda.default_generators[self._stream.device_index]
            self._cuda_rng_state = self._cuda_generator.clone_state()

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Install this job's stream and generators, and restore the previous ones on exit."""
        with ExitStack() as stack:
            if self._stream is not None:
                stack.enter_context(torch.cuda.stream(self._stream))
                # A CUDA graph keeps a reference to the state object, so swap it instead of copying.
                generator = self._cuda_generator
                stack.callback(generator.graphsafe_set_state, generator.graphsafe_get_state())
                generator.graphsafe_set_state(self._cuda_rng_state)
            stack.callback(torch.set_rng_state, torch.get_rng_state())
            torch.set_rng_state(self._cpu_rng_state)
            yield
            self._cpu_rng_state = torch.get_rng_state()


def isolate_steps[Result](steps: Steps[Result], device: torch.device) -> Steps[Result]:
    """Run each step of a coroutine inside one `JobStream`."""
    stream = JobStream(device)
    with closing(steps):
        while True:
            with stream.activate():
                try:
                    status = next(steps)
                except StopIteration as stop:
                    result: Result = stop.value
                    return result
            yield status
