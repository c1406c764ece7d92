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
        or (problem in ("corpus", "sequences") and is_lstm and kind == "cpu")
    )
    return Device(torch.device(kind), fast if spec.precision == "auto" else spec.precision == "bf16")


def warm_up() -> None:
    """Pays the costs of first use while no job is waiting: the optimiser's imports, and CUDA's context."""
    device = choose_device(TrainingSpec())
    weights = torch.zeros(1, device=device.torch, requires_grad=True)
    weights.sum().backward()
    torch.optim.AdamW([weights], fused=True).step()
    torch.backends.cudnn.benchmark = True  # A job's batches have few shapes.


def join_ranks(rank: int, ranks: int, meeting: str, device: Device) -> None:
    if ranks > 1:
        os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")  # They are all on this machine.
        torch.distributed.init_process_group(
            "nccl" if device.is_gpu else "gloo", f"file://{meeting}", rank=rank, world_size=ranks
        )


def free_bytes(device: Device) -> int:
    return torch.cuda.mem_get_info()[0] if device.is_gpu else free_memory_bytes()


def check_fits(data_bytes: int, room: int | None = None) -> None:
    if data_bytes > (room := room or free_memory_bytes()):
        raise OverLimit(
            "DATA_TOO_LARGE",
            f"The data takes {data_bytes / 1e9:.1f} GB, but the worker has {room / 1e9:.1f} GB free. Use less of it.",
        )


def check_memory(spec: TrainingSpec, size: Cost, data_bytes: int, device: Device) -> None:
    """An estimate on the low side, so that only what cannot work is refused. It spares the machine the attempt."""
    assert spec.batch_size
    size = size._replace(parameters=size.parameters * (spec.ensemble.size if spec.ensemble else 1))
    check_size(size.parameters)
    check_fits(data_bytes, room := free_bytes(device))
    # A weight has a gradient and two moments beside it. An activation is kept, and has a gradient.
    network_bytes = 16 * size.parameters + spec.batch_size * size.activations * (4 if device.bf16 else 8)
    if data_bytes + network_bytes > room:
        raise OverLimit(
            "NETWORK_TOO_LARGE",
            f"The network is too large for the {device.torch.type}: with {size.parameters:,} weights and batches of "
            f"{spec.batch_size:,} it needs {network_bytes / 1e9:.1f} GB, and {(room - data_bytes) / 1e9:.1f} GB "
            "is free. Use a smaller network or batch_size.",
        )
