"""The device that a job trains on: which it is, what it is fast at, and what fits on it."""

import os
from typing import NamedTuple

import torch

from netkiln.errors import FailedPrecondition, OverLimit
from netkiln.specs import TrainingSpec
from netkiln_core.sizing.costs import Cost, check_size
from netkiln_core.system.machine import free_memory_bytes


class Device(NamedTuple):
    torch: torch.device
    bf16: bool
    """Whether to train in mixed precision, with bf16."""

    @property
    def is_gpu(self) -> bool:
        return self.torch.type == "cuda"


def choose_device(spec: TrainingSpec, problem: str = "images") -> Device:
    if spec.device == "cuda" and not torch.cuda.is_available():
        raise FailedPrecondition(
            "NO_CUDA", "The spec asks for cuda, but this worker's PyTorch finds no GPU. Set device to auto or cpu."
        )
    # Without instructions for it, bf16 is emulated, and slower than fp32.
    if spec.device != "cpu" and torch.cuda.is_available():
        kind, fast = "cuda", torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        kind, fast = "cpu", bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    # Of the recurrent networks, only an LSTM that writes text or reads media, on a CPU, is known to gain.
    is_lstm = not spec.network or spec.network.kind == "lstm"
    fast = fast and (
        problem == "images"
        or (problem == "table" and not spec.network)
        or (problem in ("language", "sequences") and is_lstm and kind == "cpu")
    )
    return Device(torch.device(kind), fast if spec.precision == "auto" else spec.precision == "bf16")


def warm_up() -> None:
    """Pays the costs of first use, such as creating CUDA's context, while no job is waiting."""
    device = choose_device(TrainingSpec())
    weights = torch.zeros(1, device=device.torch, requires_grad=True)
    weights.sum().backward()
    torch.optim.AdamW([weights], fused=True).step()
    # cuDNN then times its kernels once for each shape, which pays because a job's batches have few shapes.
    torch.backends.cudnn.benchmark = True


def join_ranks(rank: int, ranks: int, rendezvous_path: str, device: Device) -> None:
    """Joins the process group of a data-parallel job. Its processes meet through the file at `rendezvous_path`."""
    if ranks > 1:
        # All the processes are on this machine, so they talk over the loopback interface.
        os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
        backend = "nccl" if device.is_gpu else "gloo"
        torch.distributed.init_process_group(backend, f"file://{rendezvous_path}", rank=rank, world_size=ranks)


def free_bytes(device: Device) -> int:
    if device.is_gpu:
        free, _total = torch.cuda.mem_get_info()
        return free
    return free_memory_bytes()


def check_fits(data_bytes: int, room: int | None = None) -> None:
    """Refuses data that is larger than `room`, in bytes, which by default is the host's free memory."""
    room = room or free_memory_bytes()
    if data_bytes > room:
        raise OverLimit(
            "DATA_TOO_LARGE",
            f"The data takes {data_bytes / 1e9:.1f} GB, but the worker has {room / 1e9:.1f} GB free. Use less of it.",
        )


def check_memory(spec: TrainingSpec, size: Cost, data_bytes: int, device: Device) -> None:
    """Refuses a job that cannot fit on the device, before it exhausts the machine's memory by trying.

    The estimate is on the low side, so that no job is refused which could have run.
    """
    assert spec.batch_size
    parameters = size.parameters * (spec.ensemble.size if spec.ensemble else 1)
    check_size(parameters)
    room = free_bytes(device)
    check_fits(data_bytes, room)
    # Each parameter comes with its gradient and Adam's two moments, all in fp32.
    parameter_bytes = parameters * 4 * 4
    # Each activation is kept for the backward pass, and has a gradient.
    activation_bytes = spec.batch_size * size.activations * 2 * (2 if device.bf16 else 4)
    network_bytes = parameter_bytes + activation_bytes
    if data_bytes + network_bytes > room:
        raise OverLimit(
            "NETWORK_TOO_LARGE",
            f"The network is too large for the {device.torch.type}: with {parameters:,} weights and batches of "
            f"{spec.batch_size:,} it needs {network_bytes / 1e9:.1f} GB, and {(room - data_bytes) / 1e9:.1f} GB "
            "is free. Use a smaller network or batch_size.",
        )
