"""The one place that imports onnxruntime."""

import os
from collections.abc import Mapping
from typing import Literal

from netkiln.errors import FailedPrecondition, needs_extras
from netkiln.machine import cpu_count
from netkiln.tensors import Array

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is on by default, and this is read at import.
with needs_extras("service,workers,cpu"):
    import onnxruntime

Device = Literal["auto", "cpu", "cuda"]
_CUDA = "CUDAExecutionProvider"


def has_cuda() -> bool:
    return _CUDA in onnxruntime.get_available_providers()


def no_cuda() -> FailedPrecondition:
    return FailedPrecondition(
        "NO_CUDA",
        "The device is set to cuda, but onnxruntime cannot use CUDA here. It needs a GPU, CUDA 13, cuDNN 9 and "
        "netkiln's extra `gpu` in place of `cpu`.",
    )


class Session:
    def __init__(self, graph: bytes, device: Device = "cpu", threads: int | None = None) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads or cpu_count()
        options.log_severity_level = 4  # Failures are raised; they need not be printed too.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # Or idle threads burn a core.
        providers: list[object] = ["CPUExecutionProvider"]
        if device != "cpu" and has_cuda():
            onnxruntime.preload_dlls()
            providers.insert(0, (_CUDA, {"use_tf32": 0}))  # TF32 moves answers by 4e-4.
        self._session = onnxruntime.InferenceSession(graph, options, providers)
        self._session.disable_fallback()
        # A CUDA session that cannot start becomes a CPU session in silence.
        self.device = "cuda" if _CUDA in self._session.get_providers() else "cpu"
        if device == "cuda" and self.device != "cuda":
            raise no_cuda()

    def run(self, inputs: Mapping[str, Array]) -> list[Array]:
        outputs: list[Array] = self._session.run(None, inputs)
        return outputs
