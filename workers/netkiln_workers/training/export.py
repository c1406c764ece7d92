"""Turns a trained module into a version's files, and refuses unless onnxruntime then agrees with PyTorch."""

import json
import warnings
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from io import BytesIO
from typing import NamedTuple

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from netkiln.errors import FailedPrecondition
from netkiln.protocol.tensors import Array
from netkiln_core.runtime.sessions import Session, with_embedding
from netkiln_workers.networks.parts import LastHidden
from netkiln_workers.training.streaming import Rows

OPSET = 17
IR_VERSION = 8
# Numbers of rows and sequence lengths: for the export, and then others for the check.
EXPORT_SIZE = (2, 7)
PARITY_SIZES = [(1, 1), (3, 200), (37, 5)]
TOLERANCE = 1e-4


class Signature(NamedTuple):
    free_axes: Mapping[str, Mapping[int, str]]
    """The graph's inputs and then its outputs by name, each with a name for every axis that can have any size."""
    example: Callable[[int, int], dict[str, Array]]
    """Gives real inputs of a number of rows and, where that is free, a sequence length."""


class Exported(NamedTuple):
    graph: bytes
    embedding_size: int
    """0 if the network marks no layer as its last hidden one."""


def some_rows(rows: Rows, count: int) -> Array:
    """A random sample, which is the same each time."""
    return np.asarray(rows[np.random.default_rng(count).integers(len(rows), size=count)])


class _WithEmbedding(nn.Module):
    """Puts out the last hidden layer too. For an ensemble, that is all its members' side by side."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        hidden: list[Tensor] = []
        with ExitStack() as hooks:
            for layer in _last_hidden_layers(self.module):
                hooks.enter_context(layer.register_forward_hook(lambda _, __, output: hidden.append(output)))
            return self.module(*inputs), torch.cat(hidden, dim=1)


def _last_hidden_layers(module: nn.Module) -> list[nn.Module]:
    return [layer for layer in module.modules() if isinstance(layer, LastHidden)]


def export(module: nn.Module, signature: Signature, notes: Mapping[str, object] = {}) -> Exported:
    """Moves the module to the CPU. `notes` go into the file's metadata as JSON."""
    module = module.to("cpu", memory_format=torch.contiguous_format).eval()  # type: ignore[call-overload]
    has_embedding = bool(_last_hidden_layers(module))
    if has_embedding:
        module = _WithEmbedding(module).eval()
        signature = signature._replace(free_axes={**signature.free_axes, "embedding": {0: "rows"}})
    model = _to_onnx(module, signature)
    if has_embedding:  # The file has only the answer as its output. A server makes this value an output again.
        model.graph.value_info.append(model.graph.output.pop())
    onnx.helper.set_model_props(model, {key: json.dumps(value, ensure_ascii=False) for key, value in notes.items()})
    graph = model.SerializeToString()
    outputs = _check_parity(module, with_embedding(graph) if has_embedding else graph, signature)
    return Exported(graph, outputs[-1].shape[1] if has_embedding else 0)


def _to_onnx(module: nn.Module, signature: Signature) -> onnx.ModelProto:
    """The TorchScript exporter is deprecated, but its successor is slower, embeds source paths and fails on nn.RNN."""
    content = BytesIO()
    example = signature.example(*EXPORT_SIZE)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # It warns of what might go wrong, and the parity check finds what did.
        torch.onnx.export(
            module,
            tuple(map(torch.from_numpy, example.values())),
            content,  # type: ignore[arg-type]
            input_names=list(example),
            output_names=[name for name in signature.free_axes if name not in example],
            dynamic_axes=signature.free_axes,
            opset_version=OPSET,
            dynamo=False,
        )
    model = onnx.load_from_string(content.getvalue())
    model.ir_version = IR_VERSION
    return model


def _check_parity(module: nn.Module, graph: bytes, signature: Signature) -> list[Array]:
    """Returns onnxruntime's outputs for the last of the sizes."""
    session = Session(graph)
    for rows, length in PARITY_SIZES:
        inputs = signature.example(rows, length)
        with torch.no_grad():
            torch_outputs = module(*map(torch.from_numpy, inputs.values()))
        if not isinstance(torch_outputs, tuple):
            torch_outputs = (torch_outputs,)
        onnx_outputs = session.run(inputs, embedding=True)
        for expected, found in zip(torch_outputs, onnx_outputs, strict=True):
            _check_same(expected.numpy(), found, rows)
    return onnx_outputs


def _check_same(expected: Array, found: Array, rows: int) -> None:
    if not np.isfinite(expected).all():
        raise FailedPrecondition("DIVERGED", "Training diverged: the outputs are not finite. Lower learning_rate.")
    allowed = TOLERANCE * max(1, np.abs(expected).max())
    if found.shape != expected.shape or np.abs(found - expected).max() > allowed:
        raise FailedPrecondition(
            "EXPORT_MISMATCH",
            f"On {rows} rows the ONNX model does not answer as PyTorch does, so nothing was published.",
        )
