"""Replays a step as one CUDA graph. These networks are so small that launching kernels costs more than running them."""

from collections.abc import Callable

import torch

# The first steps create the optimiser's state and let cuDNN pick its kernels, neither of which can be captured.
WARM_UP_STEPS = 3


def capture(step: Callable[[], None]) -> Callable[[], None]:
    """Returns a function that runs `step` eagerly a few times, then captures it, and from then on replays it.

    Each call makes exactly one training step: the warm-up steps are real ones, and capturing executes nothing.
    """
    graph = torch.cuda.CUDAGraph()
    side_stream = torch.cuda.Stream()
    calls = 0

    def run() -> None:
        nonlocal calls
        calls += 1
        if calls <= WARM_UP_STEPS:
            # PyTorch requires that the warm-up does not run on the default stream.
            side_stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side_stream):
                step()
            torch.cuda.current_stream().wait_stream(side_stream)
            return
        if calls == WARM_UP_STEPS + 1:
            with torch.cuda.graph(graph, stream=side_stream):
                step()
        graph.replay()

    return run
