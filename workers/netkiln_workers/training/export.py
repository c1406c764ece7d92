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
from netkiln.protocol.version_files import GRAPH_FILE
from netkiln.v1.models_pb2 import Manifest
from netkiln_core.runtime.sessions import Session, with_embedding
from netkiln_workers.networks.parts import LastHidden
from netkiln_workers.training.streaming import Rows

OPSET = 17
IR_VERSION = 8
# Rows and sequence lengths: for the export, and then for the check.
EXPORT_SIZE = (2, 7)
PARITY_SIZES = [(1, 1), (3, 200), (37, 5)]
TOLERANCE = 1e-4


class Signature(NamedTuple):
    free_axes: Mapping[str, Mapping[int, str]]
    """For the graph's inputs, and then its outputs."""
    example: Callable[[int, int], dict[str, Array]]
    """Real inputs, of so many rows and, where that is free, of such a length."""


def some_rows(rows: Rows, count: int) -> Array:
    return np.asarray(rows[np.random.default_rng(count).integers(len(rows), size=count)])


class _WithEmbedding(nn.Module):
    """Puts out the last hidden layer too; of an ensemble, all of theirs side by side."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        seen: list[Tensor] = []
        with ExitStack() as hooks:
            for layer in _last_hidden(self.module):
                hooks.enter_context(layer.register_forward_hook(lambda _, __, output: seen.append(output)))
            return self.module(*inputs), torch.cat(seen, dim=1)


def _last_hidden(module: nn.Module) -> list[nn.Module]:
    return [layer for layer in module.modules() if isinstance(layer, LastHidden)]


def export(module: nn.Module, signature: Signature, manifest: Manifest) -> dict[str, bytes]:
    module = module.to("cpu", memory_format=torch.contiguous_format).eval()  # type: ignore[call-overload]
    if embeds := bool(_last_hidden(module)):
        module = _WithEmbedding(module).eval()
        signature = signature._replace(free_axes={**signature.free_axes, "embedding": {0: "rows"}})
    graph = _to_onnx(module, signature)
    if embeds:  # The file has one output. The server adds this one again.
        graph.graph.value_info.append(graph.graph.output.pop())
    notes: dict[str, object] = {"classes": list(manifest.classes)} if manifest.classes else {}
    if manifest.HasField("image"):
        notes |= {"black": manifest.image.black, "white": manifest.image.white}
    onnx.helper.set_model_props(graph, {key: json.dumps(value, ensure_ascii=False) for key, value in notes.items()})
    content = graph.SerializeToString()
    outputs = _check_parity(module, with_embedding(content) if embeds else content, signature)
    if embeds:
        manifest.embedding_size = outputs[-1].shape[1]
    return {GRAPH_FILE: content}


def _to_onnx(module: nn.Module, signature: Signature) -> onnx.ModelProto:
    """The TorchScript exporter is deprecated, but its successor is slower, embeds source paths and fails on nn.RNN."""
    content, example = BytesIO(), signature.example(*EXPORT_SIZE)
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
    graph = onnx.load_from_string(content.getvalue())
    graph.ir_version = IR_VERSION
    return graph


def _check_parity(module: nn.Module, graph: bytes, signature: Signature) -> list[Array]:
    session = Session(graph)
    for size in PARITY_SIZES:
        inputs = signature.example(*size)
        with torch.no_grad():
            outputs = module(*map(torch.from_numpy, inputs.values()))
        answers = session.run(inputs, embedding=True)
        for output, found in zip(outputs if isinstance(outputs, tuple) else [outputs], answers, strict=True):
            if not np.isfinite(expected := output.numpy()).all():
                raise FailedPrecondition(
                    "DIVERGED", "Training diverged: the outputs are not finite. Lower learning_rate."
                )
            if found.shape != expected.shape or np.abs(found - expected).max() > TOLERANCE * max(
                1, np.abs(expected).max()
            ):
                raise FailedPrecondition(
                    "EXPORT_MISMATCH",
                    f"On {size[0]} rows the ONNX model does not answer as PyTorch does, so nothing was published.",
                )
    return answers
