"""Runs ONNX graphs. Import this module before onnxruntime itself, since it turns onnxruntime's telemetry off."""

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

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # onnxruntime reads this when it is imported.
with needs_extras("service,workers,cpu"):
    import onnxruntime

Device = Literal["auto", "cpu", "cuda"]
_CUDA = "CUDAExecutionProvider"
# The serialised ModelProto `graph { output { name: "embedding" } }`. Protobuf merges messages that are concatenated, so
# appending this to a model adds an output without the onnx package, which is slow to import.
_EMBEDDING_OUTPUT = b"\x3a\x0d\x62\x0b\x0a\x09embedding"
_OUT_OF_MEMORY = re.compile("bad_alloc|Failed to allocate|Cannot allocate memory")
_MAX_BOUND_SHAPES = 32


def with_embedding(graph: bytes) -> bytes:
    """The graph of a trained model, with its inner value named "embedding" as one more output."""
    return graph + _EMBEDDING_OUTPUT


def has_cuda() -> bool:
    """Whether this build of onnxruntime supports CUDA. There need not be a GPU."""
    return _CUDA in onnxruntime.get_available_providers()


def no_cuda() -> FailedPrecondition:
    return FailedPrecondition(
        "NO_CUDA",
        "The device is set to cuda, but onnxruntime cannot use CUDA here. It needs a GPU, CUDA 13, cuDNN 9 and "
        "netkiln's extra `gpu` in place of `cpu`.",
    )


class Session:
    """A loaded graph. Its failures are raised as netkiln's errors."""

    def __init__(self, graph: bytes, device: Literal["cpu", "cuda"] = "cpu", threads: int | None = None) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads or cpu_count()
        options.log_severity_level = 4  # Failures are raised; they need not be printed too.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # Idle threads would burn a core.
        # onnxruntime also reads a format of its own, which would get round the checks on imported models.
        options.add_session_config_entry("session.load_model_format", "ONNX")
        providers: list[object] = ["CPUExecutionProvider"]
        if device == "cuda" and has_cuda():
            onnxruntime.preload_dlls()
            # TF32 changes answers by about 4e-4, and the default search for kernels stalls on each new batch size.
            providers.insert(0, (_CUDA, {"use_tf32": 0, "cudnn_conv_algo_search": "HEURISTIC"}))
        try:
            self._session = onnxruntime.InferenceSession(graph, options, providers, enable_fallback=0)
        except Exception as error:  # onnxruntime's errors have no common base.
            if _lacks_memory(error):
                raise OverLimit("OUT_OF_MEMORY", "There is too little memory to load the model.") from error
            raise FailedPrecondition("BAD_MODEL", f"onnxruntime cannot load the model: {_cause(error)}") from error
        # If CUDA cannot start, onnxruntime falls back to the CPU without raising an error.
        if device == "cuda" and _CUDA not in self._session.get_providers():
            raise no_cuda()
        self.device = device
        self._all_outputs = [output.name for output in self._session.get_outputs()]
        self._outputs = self._all_outputs[:-1] if graph.endswith(_EMBEDDING_OUTPUT) else self._all_outputs
        inputs_and_outputs = [*self._session.get_inputs(), *self._session.get_outputs()]
        has_strings = any(value.type == "tensor(string)" for value in inputs_and_outputs)
        uses_io_binding = device == "cuda" and not has_strings  # Strings cannot be bound to a device.
        self._run = BoundRun(self._session, device) if uses_io_binding else self._session.run
        self._binding = self._session.io_binding() if uses_io_binding else None

    def run(self, inputs: Mapping[str, Array], embedding: bool = False) -> list[Array]:
        """The graph's outputs. With `embedding`, which needs a graph from `with_embedding`, that follows them."""
        try:
            outputs: list[Array] = self._run(self._all_outputs if embedding else self._outputs, inputs)
        except Exception as error:
            if _lacks_memory(error):
                raise OverLimit("OUT_OF_MEMORY", "The model ran out of memory on this input.") from error
            raise InvalidInput("MODEL_REFUSED", f"The model failed on this input: {_cause(error)}") from error
        return outputs

    def step(self, tokens: Array, state: Any, other_inputs: Mapping[str, Array] = {}) -> Sequence[Any]:
        """One step of an autoregressive model. Returns the log-probabilities and the next state.

        On a GPU the state stays there and comes back as a handle, to pass to the next step or to `to_host`.
        """
        if not self._binding:
            return self.run({"tokens": tokens, "state": state, **other_inputs})
        # The state's handle points into the binding that made it, so each step needs a new binding.
        binding = self._session.io_binding()
        for name, array in {"tokens": tokens, **other_inputs}.items():
            binding.bind_cpu_input(name, array)
        if isinstance(state, np.ndarray):
            binding.bind_cpu_input("state", state)
        else:
            binding.bind_ortvalue_input("state", state)
        binding.bind_output(self._outputs[0], "cpu")
        binding.bind_output(self._outputs[1], self.device)
        self._session.run_with_iobinding(binding)
        log_probabilities, state = binding.get_outputs()
        return log_probabilities.numpy(), state

    def to_host(self, state: Any) -> Array:
        """A state from `step`, as an array."""
        return np.asarray(state if isinstance(state, np.ndarray) else state.numpy())

    def seconds(self, inputs: Mapping[str, Array], budget_s: float = 0.05) -> float:
        """The median time of a run. After one run to warm up, it repeats them for `budget_s`."""
        self.run(inputs)
        times: list[float] = []
        while sum(times) < budget_s:
            start = time.perf_counter()
            self.run(inputs)
            times.append(time.perf_counter() - start)
        return statistics.median(times)


class BoundRun:
    """Runs a session by I/O binding, with input buffers that stay on the device: one set for each recent shape."""

    def __init__(self, session: Any, device: str) -> None:
        def bind(signature: Any) -> tuple[Any, list[Any]]:
            binding = session.io_binding()
            buffers = []
            for name, shape, element_type in signature:
                buffer = onnxruntime.OrtValue.ortvalue_from_shape_and_type(list(shape), element_type, device, 0)
                binding.bind_ortvalue_input(name, buffer)
                buffers.append(buffer)
            return binding, buffers

        self._session = session
        self._device = device
        self._bind = lru_cache(_MAX_BOUND_SHAPES)(bind)
        self._lock = threading.Lock()

    def __call__(self, outputs: Sequence[str], inputs: Mapping[str, Array]) -> Any:
        signature: Any = tuple((name, array.shape, array.dtype.type) for name, array in inputs.items())
        with self._lock:
            binding, buffers = self._bind(signature)
            for buffer, array in zip(buffers, inputs.values(), strict=True):
                buffer.update_inplace(array)
            # The outputs are bound anew for each run, since their shapes may depend on the inputs' values.
            binding.clear_binding_outputs()
            for name in outputs:
                binding.bind_output(name, self._device)
            self._session.run_with_iobinding(binding)
            return binding.copy_outputs_to_cpu()


def place(graph: bytes, device: Device, trials: Sequence[Mapping[str, Array]], threads: int | None = None) -> Session:
    """Loads the graph on `device`. With `auto`, that is whichever device runs the inputs in `trials` faster.

    For a small model that is often the CPU, since copying to a GPU takes longer than the GPU saves.
    """
    if device != "auto":
        return Session(graph, device, threads)
    on_cpu = Session(graph, "cpu", threads)
    if has_cuda():
        with suppress(NetkilnError):  # If the GPU cannot load or run the graph, the CPU does.
            on_gpu = Session(graph, "cuda", threads)
            return min(on_gpu, on_cpu, key=lambda session: sum(map(session.seconds, trials)))
    return on_cpu


def _lacks_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError) or bool(_OUT_OF_MEMORY.search(str(error)))


def _cause(error: Exception) -> str:
    """The error's message on one line, without onnxruntime's status code and the paths of its source files."""
    text = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : |/\S+\.(cc|h):\d+ ", "", str(error))
    return " ".join(text.split())[:600]
