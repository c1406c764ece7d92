"""The device that a job trains on: which it is, what it is fast at, and what fits on it."""

import os
from collections.abc import Callable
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


def choose_device(spec: TrainingSpec, gains_from_bf16: Callable[[TrainingSpec, str], bool]) -> Device:
    """`gains_from_bf16` is the recipe's, and decides unless the spec sets the precision."""
    has_gpu = torch.cuda.is_available()
    if spec.device == "cuda" and not has_gpu:
        raise FailedPrecondition(
            "NO_CUDA", "The spec asks for cuda, but this worker's PyTorch finds no GPU. Set device to auto or cpu."
        )
    device = torch.device("cuda" if has_gpu and spec.device != "cpu" else "cpu")
    if spec.precision != "auto":
        return Device(device, bf16=spec.precision == "bf16")
    return Device(device, bf16=has_bf16_instructions(device) and gains_from_bf16(spec, device.type))


def has_bf16_instructions(device: torch.device) -> bool:
    """Without them bf16 is emulated, and slower than fp32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def warm_up() -> None:
    """Pays the costs of first use, such as creating CUDA's context, while no job is waiting."""
    weights = torch.zeros(1, device="cuda" if torch.cuda.is_available() else "cpu", requires_grad=True)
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
