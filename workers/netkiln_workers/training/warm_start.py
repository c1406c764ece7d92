"""Starting from the weights of an earlier version."""

from collections.abc import Sequence
from typing import NamedTuple

import safetensors.torch
import torch
from torch import Tensor, nn

from netkiln.errors import InvalidInput
from netkiln.protocol.names import ModelRef
from netkiln.protocol.version_files import WEIGHTS_FILE
from netkiln.v1.models_pb2 import Manifest
from netkiln_workers.attempt import Attempt
from netkiln_workers.networks.parts import Readout
from netkiln_workers.training.problem import Problem


def weights_file(members: Sequence[nn.Module], head: nn.Module) -> bytes:
    """Names begin with the member's number, or with "head"."""
    everything = nn.ModuleDict({**{str(n): member for n, member in enumerate(members)}, "head": head})
    return safetensors.torch.save(
        {name: one.cpu().contiguous().clone() for name, one in everything.state_dict().items()}
    )


class Earlier(NamedTuple):
    name: str
    manifest: Manifest
    weights: dict[str, Tensor]

    @classmethod
    def read(cls, attempt: Attempt, name: str) -> "Earlier":
        models, ref = attempt.store.models, ModelRef.parse(name)
        content = attempt.with_retries(lambda: models.read(ref, WEIGHTS_FILE))
        return cls(name, attempt.with_retries(lambda: models.get(ref)).manifest, safetensors.torch.load(content))

    @torch.no_grad()
    def load_into(self, members: Sequence[nn.Module], head: nn.Module, problem: Problem) -> str:
        """Returns what was taken over. Modules that are marked `from_data` keep what the new data gave them."""
        before = self.manifest
        same_outputs = (before.classes, before.task) == (problem.manifest.classes, problem.spec.task) and (
            bool(before.classes) or tuple(before.spec.target) == problem.spec.target
        )
        sources = max(1, before.spec.ensemble.size)
        pairs = [(str(number % sources), member) for number, member in enumerate(members)]
        for prefix, root in [*pairs, *[("head", head)] * same_outputs]:
            for path, module in root.named_modules(prefix=prefix):
                if not (getattr(module, "from_data", False) or (isinstance(module, Readout) and not same_outputs)):
                    self._copy(path, module)
        return f"Starting from the weights of {self.name}" + ("." if same_outputs else ", with a new output layer.")

    def _copy(self, path: str, module: nn.Module) -> None:
        for name in [name for name in module.state_dict() if "." not in name]:
            own, saved = getattr(module, name), self.weights.get(f"{path}.{name}")
            if isinstance(module, nn.Embedding) and saved is not None:  # New users and items come after the old.
                own = own[: len(saved)]
            if saved is None or saved.shape != own.shape:
                raise InvalidInput(
                    "BAD_SPEC", f"The network does not have the shape of {self.name}'s. Leave spec.network out."
                )
            own.copy_(saved)
