"""Turns a trained module into a version's files, and refuses unless onnxruntime then agrees with PyTorch."""

import json
import warnings
from collections.abc import Callable
from io import BytesIO

import numpy as np
import onnx
import safetensors.torch
import torch
from torch import nn

from netkiln.errors import FailedPrecondition
from netkiln.inference.sessions import Session
from netkiln.store.models import GRAPH_FILE
from netkiln.tensors import Array
from netkiln.v1.models_pb2 import Manifest
from netkiln_workers.tasks import Task

INPUT = "image"
OPSET = 17
IR_VERSION = 8
EXPORT_ROWS = 2
PARITY_ROWS = (1, 3, 37)
TOLERANCE = 1e-4


def export(module: nn.Module, task: Task, rows: Array, manifest: Manifest) -> dict[str, bytes]:
    """`rows` are real inputs. Fills in the manifest's inputs and outputs."""
    module = module.to("cpu", memory_format=torch.contiguous_format).eval()  # type: ignore[call-overload]
    served = nn.Sequential(module, task.head()).eval()
    graph = _to_onnx(served, _some(rows, EXPORT_ROWS), task.output_name)
    image = manifest.image
    notes = {"classes": list(manifest.classes), "black": image.black, "white": image.white}
    onnx.helper.set_model_props(graph, {key: json.dumps(value, ensure_ascii=False) for key, value in notes.items()})
    content = graph.SerializeToString()
    check_parity(served, content, rows)
    manifest.inputs.add(name=INPUT, datatype="FP32", shape=[-1, *rows.shape[1:]])
    manifest.outputs.add(name=task.output_name, datatype="FP32", shape=[-1, task.outputs])
    weights = {name: tensor.contiguous() for name, tensor in module.state_dict().items()}
    weights |= served[1].state_dict(prefix="head.")
    return {GRAPH_FILE: content, "weights.safetensors": safetensors.torch.save(weights)}


def _to_onnx(module: nn.Module, example: Array, output: str) -> onnx.ModelProto:
    """The TorchScript exporter is deprecated, but its successor is slower, embeds source paths and fails on nn.RNN."""
    content = BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        torch.onnx.export(
            module,
            (torch.from_numpy(example),),
            content,  # type: ignore[arg-type]
            input_names=[INPUT],
            output_names=[output],
            dynamic_axes={INPUT: {0: "rows"}, output: {0: "rows"}},
            opset_version=OPSET,
            dynamo=False,
        )
    graph = onnx.load_from_string(content.getvalue())
    graph.ir_version = IR_VERSION
    return graph


def check_parity(module: Callable[[torch.Tensor], torch.Tensor], graph: bytes, rows: Array) -> None:
    session = Session(graph)
    for count in PARITY_ROWS:
        batch = _some(rows, count)
        with torch.no_grad():
            expected = module(torch.from_numpy(batch)).numpy()
        if not np.isfinite(expected).all():
            raise FailedPrecondition("DIVERGED", "Training diverged: the outputs are not finite. Lower learning_rate.")
        [found] = session.run({INPUT: batch})
        if found.shape != expected.shape or not np.allclose(found, expected, rtol=TOLERANCE, atol=TOLERANCE):
            raise FailedPrecondition(
                "EXPORT_MISMATCH",
                f"On {count} rows the ONNX model does not answer as PyTorch does, so nothing was published.",
            )


def _some(rows: Array, count: int) -> Array:
    return rows[np.random.default_rng(count).integers(len(rows), size=count)].astype(np.float32)
