"""Runs in Triton's Python backend."""

import os
from pathlib import Path

import numpy as np
import triton_python_backend_utils as triton

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime


class TritonPythonModel:
    def initialize(self, arguments):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(Path(__file__).with_suffix(".onnx"), options)

    def execute(self, requests):
        arrays = [request.inputs()[0].as_numpy() for request in requests]
        [y] = self.session.run(None, {"x": np.concatenate(arrays)})
        responses, start = [], 0
        for array in arrays:
            responses.append(triton.InferenceResponse([triton.Tensor("y", y[start : start + len(array)])]))
            start += len(array)
        return responses
