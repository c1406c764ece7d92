"""What a recipe makes of a job's data and spec: all that the training loop and the exporter need."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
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
from netkiln_workers.training.step import Member
from netkiln_workers.training.streaming import RowFile, Rows, Streamed


class TrainingContext(NamedTuple):
    """What a problem is prepared from, besides the spec."""

    attempt: Attempt
    data: JobData
    device: Device
    earlier: Manifest | None
    """The manifest of the version to start from, whose way of reading the input must be kept."""


@dataclass
class Problem:
    spec: TrainingSpec
    """With every choice made."""
    build: Callable[[], nn.Module]
    """Makes a new network, with its initial weights."""
    task: Task
    batches: Batches
    manifest: Manifest
    """With all that the kind's pipeline needs. The job adds the spec, the task and the metrics."""
    signature: Signature
    summary: str
    """What the data is, for the job's log."""
    finish: Callable[[nn.Module], None] = lambda network: None
    """Called for each network once its training is over."""
    served: Callable[[nn.Module], nn.Module | None] = lambda network: None
    """What to export, if that is not the network followed by the task's head."""
    graph_notes: Mapping[str, object] = field(default_factory=dict)
    """JSON values for the ONNX file's metadata, for someone who runs the graph elsewhere."""
    files: Callable[[nn.Module], dict[str, bytes]] = lambda network: {}
    """More files for the version, from the trained network on the CPU."""
    validation_files: Callable[[Sequence[Member]], dict[str, bytes]] = lambda members: {}
    """More files for the version, from the trained members while they and their rows are still on the device."""


class Recipe(NamedTuple):
    """How one kind of model is trained."""

    prepare: Callable[[TrainingContext, TrainingSpec], Problem]
    gains_from_bf16: Callable[[TrainingSpec, str], bool] = lambda spec, device_type: False
    """Whether it is known to train faster in bf16, on a "cpu" or "cuda" device that has instructions for that."""


def is_lstm_on_cpu(spec: TrainingSpec, device_type: str) -> bool:
    """For a recipe whose default network is an LSTM. No other recurrent network is known to gain from bf16."""
    return device_type == "cpu" and (not spec.network or spec.network.kind == "lstm")


def row_fetcher(inputs: Rows, targets: Array, context: TrainingContext) -> Callable[[Tensor], Batch]:
    """What fetches rows by number: from the device if they fit there, and otherwise from where they are."""
    half_of_free_bytes = min(free_bytes(context.device), free_memory_bytes()) // 2
    if inputs.nbytes <= (context.attempt.store.settings.data_memory_bytes or half_of_free_bytes):
        in_memory = inputs.whole() if isinstance(inputs, RowFile) else inputs
        return fetch_from_device(in_memory, targets, context.device.torch)
    context.attempt.report(f"The rows take {inputs.nbytes / 1e6:,.0f} MB, so they are streamed to the device.")
    return Streamed(inputs, targets, context.device.torch)
