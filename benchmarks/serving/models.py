"""The two networks of the comparison, with seeded random weights, and requests for them."""

import warnings

import numpy as np
import torch
from torch import nn

from netkiln.v1.inference_pb2 import ModelInferRequest

SHAPES = {"mlp": (784,), "lenet": (1, 28, 28), "slow": (1024,)}


def write_models(folder):
    torch.manual_seed(0)
    convolutions = [nn.Conv2d(1, 6, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(6, 16, 5), nn.ReLU()]
    dense = [nn.Linear(400, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 10)]
    networks = {
        "mlp": nn.Sequential(nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 10)),
        "lenet": nn.Sequential(*convolutions, nn.MaxPool2d(2), nn.Flatten(), *dense),
        "slow": nn.Sequential(*[nn.Linear(1024, 1024), nn.Tanh()] * 200, nn.Linear(1024, 10)),
    }
    warnings.simplefilter("ignore", DeprecationWarning)
    for name, network in networks.items():
        ends = {"input_names": ["x"], "output_names": ["y"], "dynamic_axes": {"x": {0: "n"}, "y": {0: "n"}}}
        example = torch.from_numpy(inputs(name, 2))
        torch.onnx.export(network, (example,), folder / f"{name}.onnx", opset_version=17, dynamo=False, **ends)


def inputs(model, rows):
    return np.random.default_rng(0).random((rows, *SHAPES[model]), np.float32)


def infer_request(name, array, input_name="x"):
    tensor = {"name": input_name, "datatype": "FP32", "shape": array.shape}
    return ModelInferRequest(model_name=name, inputs=[tensor], raw_input_contents=[array.tobytes()])
