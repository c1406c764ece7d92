"""Runs ONNX graphs. Import this before anything else of onnxruntime's."""

import os
import re
import statistics
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, Literal

import numpy as np

from netkiln.errors import FailedPrecondition, InvalidInput, NetkilnError, OverLimit, needs_extras
from netkiln.protocol.tensors import Array
from netkiln_core.system.machine import cpu_count

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is on by default, and this is read at import.
with needs_extras("service,workers,cpu"):
    import onnxruntime

Device = Literal["auto", "cpu", "cuda"]
_CUDA = "CUDAExecutionProvider"
# A ModelProto of just `graph { output { name: "embedding" } }`. Joined messages merge, so this needs no onnx package.
_EMBEDDING_OUTPUT = b"\x3a\x0d\x62\x0b\x0a\x09embedding"


def with_embedding(graph: bytes) -> bytes:
    """Makes an output of what a trained model's graph computes under that name."""
    return graph + _EMBEDDING_OUTPUT


def has_cuda() -> bool:
    return _CUDA in onnxruntime.get_available_providers()


def no_cuda() -> FailedPrecondition:
    return FailedPrecondition(
        "NO_CUDA",
        "The device is set to cuda, but onnxruntime cannot use CUDA here. It needs a GPU, CUDA 13, cuDNN 9 and "
        "netkiln's extra `gpu` in place of `cpu`.",
    )


class Session:
    def __init__(self, graph: bytes, device: Literal["cpu", "cuda"] = "cpu", threads: int | None = None) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads or cpu_count()
        options.log_severity_level = 4  # Failures are raised; they need not be printed too.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # Or idle threads burn a core.
        options.add_session_config_entry("session.load_model_format", "ONNX")  # The one format that imports check.
        providers: list[object] = ["CPUExecutionProvider"]
        if device == "cuda" and has_cuda():
            onnxruntime.preload_dlls()
            # TF32 moves answers by 4e-4, and the default search for kernels stalls each new batch size.
            providers.insert(0, (_CUDA, {"use_tf32": 0, "cudnn_conv_algo_search": "HEURISTIC"}))
        try:
            self._session = onnxruntime.InferenceSession(graph, options, providers, enable_fallback=0)
        except Exception as error:  # onnxruntime's errors have no common base.
            if _lacks_memory(error):
                raise OverLimit("OUT_OF_MEMORY", "There is too little memory to load the model.") from error
            raise FailedPrecondition("BAD_MODEL", f"onnxruntime cannot load the model: {_cause(error)}") from error
        # A CUDA session that cannot start becomes a CPU session in silence.
        if device == "cuda" and _CUDA not in self._session.get_providers():
            raise no_cuda()
        self.device = device
        self._all_outputs = [output.name for output in self._session.get_outputs()]
        self._outputs = self._all_outputs[:-1] if graph.endswith(_EMBEDDING_OUTPUT) else self._all_outputs
        ends = [*self._session.get_inputs(), *self._session.get_outputs()]
        bound = device == "cuda" and all(end.type != "tensor(string)" for end in ends)
        self._run = BoundRun(self._session, device) if bound else self._session.run
        self._binding = self._session.io_binding() if bound else None

    def run(self, inputs: Mapping[str, Array], embedding: bool = False) -> list[Array]:
        """An `embedding` comes last, and needs a graph from `with_embedding`."""
        try:
            outputs: list[Array] = self._run(self._all_outputs if embedding else self._outputs, inputs)
        except Exception as error:
            if _lacks_memory(error):
                raise OverLimit("OUT_OF_MEMORY", "The model ran out of memory on this input.") from error
            raise InvalidInput("MODEL_REFUSED", f"The model failed on this input: {_cause(error)}") from error
        return outputs

    def step(self, tokens: Array, state: Any, more: Mapping[str, Array] = {}) -> Sequence[Any]:
        """One step of a language model. On a GPU the state comes back as a handle, to pass in again or to `to_host`."""
        if not self._binding:
            return self.run({"tokens": tokens, "state": state, **more})
        binding = self._session.io_binding()  # A handle from get_outputs points into it, so each step has its own.
        for name, array in {"tokens": tokens, **more}.items():
            binding.bind_cpu_input(name, array)
        (binding.bind_cpu_input if isinstance(state, np.ndarray) else binding.bind_ortvalue_input)("state", state)
        binding.bind_output(self._outputs[0], "cpu")
        binding.bind_output(self._outputs[1], self.device)
        self._session.run_with_iobinding(binding)
        log_probabilities, state = binding.get_outputs()
        return log_probabilities.numpy(), state

    def to_host(self, state: Any) -> Array:
        return np.asarray(state if isinstance(state, np.ndarray) else state.numpy())

    def seconds(self, inputs: Mapping[str, Array], budget_s: float = 0.05) -> float:
        """The median time of a run, after one to warm up."""
        self.run(inputs)
        times: list[float] = []
        while sum(times) < budget_s:
            start = time.perf_counter()
            self.run(inputs)
            times.append(time.perf_counter() - start)
        return statistics.median(times)


class BoundRun:
    """Runs with the inputs in buffers that stay on the device, one set for each recent shape."""

    def __init__(self, session: Any, device: str) -> None:
        def bind(layout: Any) -> tuple[Any, list[Any]]:
            binding, buffers = session.io_binding(), []
            for name, shape, kind in layout:
                buffers.append(onnxruntime.OrtValue.ortvalue_from_shape_and_type(list(shape), kind, device, 0))
                binding.bind_ortvalue_input(name, buffers[-1])
            return binding, buffers

        self._session, self._device, self._bind = session, device, lru_cache(32)(bind)
        self._lock = threading.Lock()

    def __call__(self, outputs: Sequence[str], inputs: Mapping[str, Array]) -> Any:
        layout: Any = tuple((name, array.shape, array.dtype.type) for name, array in inputs.items())
        with self._lock:
            binding, buffers = self._bind(layout)
            for buffer, array in zip(buffers, inputs.values(), strict=True):
                buffer.update_inplace(array)
            binding.clear_binding_outputs()
            for name in outputs:  # Anew each time, since an output's shape may depend on the values.
                binding.bind_output(name, self._device)
            self._session.run_with_iobinding(binding)
            return binding.copy_outputs_to_cpu()


def place(graph: bytes, device: Device, trials: Sequence[Mapping[str, Array]], threads: int | None = None) -> Session:
    """With `auto`, wherever `trials` run faster: a small model loses more on the way to a GPU than it gains there."""
    if device != "auto":
        return Session(graph, device, threads)
    sessions = [Session(graph, "cpu", threads)]
    with suppress(NetkilnError):
        if has_cuda():
            sessions.insert(0, Session(graph, "cuda", threads))
            return min(sessions, key=lambda session: sum(map(session.seconds, trials)))
    return sessions[-1]


def _lacks_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError) or bool(
        re.search("bad_alloc|Failed to allocate|Cannot allocate memory", str(error))
    )


def _cause(error: Exception) -> str:
    """Without onnxruntime's status code, and the source lines of its build."""
    text = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : |/\S+\.(cc|h):\d+ ", "", str(error))
    return " ".join(text.split())[:600]
