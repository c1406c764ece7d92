"""Replays a step as one CUDA graph. These networks are so small that launching kernels costs more than running them."""

from collections.abc import Callable

import torch

# The first steps create the optimiser's state and let cuDNN pick its kernels, neither of which can be captured.
PLAIN_STEPS = 3


def capture(step: Callable[[], None]) -> Callable[[], None]:
    """Each call of the result is exactly one step: the warm-up steps are real ones, and capturing runs nothing."""
    graph, stream, calls = torch.cuda.CUDAGraph(), torch.cuda.Stream(), 0

    def run() -> None:
        nonlocal calls
        calls += 1
        if calls <= PLAIN_STEPS:
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                step()
            torch.cuda.current_stream().wait_stream(stream)
            return
        if calls == PLAIN_STEPS + 1:
            with torch.cuda.graph(graph, stream=stream):
                step()
        graph.replay()

    return run
