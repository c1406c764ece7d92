"""What the training loop and the exporter need, whatever the data."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from torch import nn

from netkiln.specs import TrainingSpec
from netkiln.v1.jobs_pb2 import Training
from netkiln.v1.models_pb2 import Manifest
from netkiln_workers.attempt import Attempt
from netkiln_workers.export import Signature
from netkiln_workers.tasks import Task
from netkiln_workers.training.batches import Batches
from netkiln_workers.training.devices import Device


class Order(NamedTuple):
    """What a problem is prepared from, besides the spec."""

    attempt: Attempt
    work: Training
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
