"""Saves a version's weights, and starts a later job from them."""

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
    """A safetensors file, in which each tensor's name begins with its member's number or with "head"."""
    modules = nn.ModuleDict({str(number): member for number, member in enumerate(members)} | {"head": head})
    # Cloned because safetensors refuses tensors that share memory, as those of a stack's members do.
    tensors = {name: tensor.cpu().contiguous().clone() for name, tensor in modules.state_dict().items()}
    return safetensors.torch.save(tensors)


class WarmStart(NamedTuple):
    """The version that a job's `start_from` names."""

    name: str
    manifest: Manifest
    weights: dict[str, Tensor]

    @classmethod
    def read(cls, attempt: Attempt, name: str) -> "WarmStart":
        models = attempt.store.models
        ref = ModelRef.parse(name)
        content = attempt.with_retries(lambda: models.read(ref, WEIGHTS_FILE))
        manifest = attempt.with_retries(lambda: models.get(ref)).manifest
        return cls(name, manifest, safetensors.torch.load(content))

    @torch.no_grad()
    def load_into(self, members: Sequence[nn.Module], head: nn.Module, problem: Problem) -> str:
        """Copies the saved weights into new networks, and returns a sentence about it for the job's history.

        The output layer and the head are copied only if the outputs mean the same as before. A module whose attribute
        `from_data` is true holds statistics of the training data, so it keeps those of the new data.
        """
        same_outputs = self._has_same_outputs(problem)
        # If the new ensemble is larger than the saved one, the saved members are used more than once.
        saved_members = max(1, self.manifest.spec.ensemble.size)
        roots = [(str(number % saved_members), member) for number, member in enumerate(members)]
        if same_outputs:
            roots.append(("head", head))
        for prefix, root in roots:
            for path, module in root.named_modules(prefix=prefix):
                is_new_output_layer = isinstance(module, Readout) and not same_outputs
                if not is_new_output_layer and not getattr(module, "from_data", False):
                    self._copy_into(module, path)
        if same_outputs:
            return f"Starting from the weights of {self.name}."
        return f"Starting from the weights of {self.name}, with a new output layer."

    def _has_same_outputs(self, problem: Problem) -> bool:
        if self.manifest.task != problem.spec.task or self.manifest.classes != problem.manifest.classes:
            return False
        # With the same classes, the name of the column that holds them does not matter.
        return bool(self.manifest.classes) or tuple(self.manifest.spec.target) == problem.spec.target

    def _copy_into(self, module: nn.Module, path: str) -> None:
        """Copies the module's own parameters and buffers, and not those of its children."""
        own_names = [name for name in module.state_dict() if "." not in name]
        for name in own_names:
            tensor = getattr(module, name)
            saved = self.weights.get(f"{path}.{name}")
            if isinstance(module, nn.Embedding) and saved is not None:
                tensor = tensor[: len(saved)]  # An embedding table may have grown. Its new entries follow the old.
            if saved is None or saved.shape != tensor.shape:
                raise InvalidInput(
                    "BAD_SPEC", f"The network does not have the shape of {self.name}'s. Leave spec.network out."
                )
            tensor.copy_(saved)
