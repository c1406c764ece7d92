"""What the training loop and the exporter need, whatever the data."""

from collections.abc import Callable
from dataclasses import dataclass, field

from torch import nn

from netkiln.specs import TrainingSpec
from netkiln.v1.models_pb2 import Manifest
from netkiln_workers.export import Signature
from netkiln_workers.tasks import Task
from netkiln_workers.training.batches import Batches


@dataclass
class Problem:
    spec: TrainingSpec
    """With every choice made."""
    module: nn.Module
    task: Task
    batches: Batches
    manifest: Manifest
    signature: Signature
    summary: str
    """What the data is, for people."""
    served: nn.Module | None = None
    """What to export, if not the module and then the task's head."""
    finish: Callable[[], None] = lambda: None
    """Called once training is over, before the last validation."""
    files: dict[str, bytes] = field(default_factory=dict)
    """More files for the version."""
