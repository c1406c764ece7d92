"""What the training loop and the exporter need, whatever the data."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor, nn

from netkiln.protocol.tensors import Array
from netkiln.specs import TrainingSpec
from netkiln.v1.models_pb2 import Manifest
from netkiln_core.kinds.base.job_data import JobData
from netkiln_core.system.machine import free_memory_bytes
from netkiln_workers.attempt import Attempt
from netkiln_workers.tasks import Task
from netkiln_workers.training.batches import Batch, Batches, fetch_from_device
from netkiln_workers.training.devices import Device, free_bytes
from netkiln_workers.training.export import Signature
from netkiln_workers.training.streaming import RowFile, Rows, Streamed


class TrainingContext(NamedTuple):
    """What a problem is prepared from, besides the spec."""

    attempt: Attempt
    data: JobData
    device: Device
    earlier: Manifest | None
    """Of the version to start from, whose way of reading the input must be kept."""


@dataclass
class Problem:
    spec: TrainingSpec
    """With every choice made."""
    build: Callable[[], nn.Module]
    task: Task
    batches: Batches
    manifest: Manifest
    signature: Signature
    summary: str
    """What the data is, for people."""
    served: Callable[[nn.Module], nn.Module | None] = lambda network: None
    """What to export, if not the network and then the task's head."""
    finish: Callable[[nn.Module], None] = lambda network: None
    """Called for each network once its training is over."""
    files: Callable[[nn.Module], dict[str, bytes]] = lambda network: {}
    """More files for the version."""


def placed(inputs: Rows, targets: Array, context: TrainingContext) -> Callable[[Tensor], Batch]:
    """Gives the function that fetches rows: from the device if they fit there, and otherwise from where they are."""
    room = min(free_bytes(context.device), free_memory_bytes()) // 2
    if inputs.nbytes <= (context.attempt.store.settings.data_memory_bytes or room):
        return fetch_from_device(
            inputs.whole() if isinstance(inputs, RowFile) else inputs, targets, context.device.torch
        )
    context.attempt.report(f"The rows take {inputs.nbytes / 1e6:,.0f} MB, so they are streamed to the device.")
    return Streamed(inputs, targets, context.device.torch)
