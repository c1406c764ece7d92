"""Runs ONNX graphs. Import this module before onnxruntime itself, since it turns onnxruntime's telemetry off."""

import os
import re
import statistics
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import copy
from functools import lru_cache
from time import monotonic
from typing import Any, Literal, Self

import numpy as np

from netkiln.errors import FailedPrecondition, InvalidInput, NetkilnError, OverLimit, TimedOut, needs_extras
from netkiln.protocol.tensors import Array
from netkiln_core.runtime.stopping import Stopper, current_stopper, time_limit
from netkiln_core.system.machine import allocated_bytes, cpu_count

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # onnxruntime reads this when it is imported.
with needs_extras("service,workers,cpu"):
    import onnxruntime

Device = Literal["auto", "cpu", "cuda"]
_CUDA = "CUDAExecutionProvider"
# The serialised ModelProto `graph { output { name: "embedding" } }`. Protobuf merges messages that are concatenated, so
# appending this to a model adds an output without the onnx package, which is slow to import.
_EMBEDDING_OUTPUT = b"\x3a\x0d\x62\x0b\x0a\x09embedding"
_OUT_OF_MEMORY = re.compile(
    "bad_alloc|Failed to allocate|Cannot allocate memory|Available memory of|would require more than"
)
_LOG_NOTHING = 4  # Failures are raised; they need not be printed too.
_MAX_CONSTANT_OPTION = "optimization.constant_folding_max_output_size_in_bytes"
# A serialised model with no operators, whose input `float[] x` is also its output.
_EMPTY_GRAPH = bytes.fromhex("0809 3a19 120167 5a090a017812040a020801 62090a017812040a020801 42021011")
# The most that a session of a small graph takes beside its weights.
_SESSION_BYTES = 512 << 10
# An arena never frees its first block.
_FIRST_BLOCK_BYTES = 64 << 10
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
    """A loaded graph. Its failures are raised as netkiln's errors, and a `Stopper` can stop its runs."""

    def __init__(
        self,
        graph: bytes,
        device: Literal["cpu", "cuda"] = "cpu",
        threads: int | None = None,
        run_bytes: int | None = None,
    ) -> None:
        """On the CPU, `run_bytes` limits the memory that its runs take beside the weights."""
        self.device = device
        self.size_bytes = 2 * len(graph)
        """The memory that it takes while idle. With `run_bytes`, on the CPU, that is measured."""
        self.max_run_s: float | None = None
        """If set, it limits each run that has no stopper."""
        self.last_run_ended_at = monotonic()
        self._arena: _Arena | None = None
        self._closed_by: NetkilnError | None = None
        try:
            if run_bytes and device == "cpu":
                self._load_with_memory_limit(graph, threads, run_bytes)
            else:
                self._session = _load(graph, _session_options(threads), device)
        except Exception as error:  # onnxruntime's errors have no common base.
            if _lacks_memory(error):
                raise OverLimit("OUT_OF_MEMORY", "There is too little memory to load the model.") from error
            raise FailedPrecondition("BAD_MODEL", f"onnxruntime cannot load the model: {_cause(error)}") from error
        # If CUDA cannot start, onnxruntime falls back to the CPU without raising an error.
        if device == "cuda" and _CUDA not in self._session.get_providers():
            raise no_cuda()
        self._all_outputs = [output.name for output in self._session.get_outputs()]
        self._outputs = self._all_outputs[:-1] if graph.endswith(_EMBEDDING_OUTPUT) else self._all_outputs
        inputs_and_outputs = [*self._session.get_inputs(), *self._session.get_outputs()]
        has_strings = any(value.type == "tensor(string)" for value in inputs_and_outputs)
        uses_io_binding = device == "cuda" and not has_strings  # Strings cannot be bound to a device.
        self._run = BoundRun(self._session, device) if uses_io_binding else self._session.run
        self._binding = self._session.io_binding() if uses_io_binding else None

    def _load_with_memory_limit(self, graph: bytes, threads: int | None, run_bytes: int) -> None:
        def load(weights_bytes: int) -> int:
            """Returns the memory that loading took."""
            self._session = None
            options = _session_options(threads)
            # Constants are computed while loading, outside the arena. Larger ones than this are left to each run.
            max_constant_bytes = 4 * len(graph) + run_bytes // 16
            options.add_session_config_entry(_MAX_CONSTANT_OPTION, str(max_constant_bytes))
            with _Arena(weights_bytes + run_bytes, options) as self._arena:
                bytes_before = allocated_bytes()
                self._session = _load(graph, options, "cpu")
                return allocated_bytes() - bytes_before

        measured_bytes = load(weights_bytes=len(graph))
        if measured_bytes > 2 * len(graph) + _SESSION_BYTES:
            # Either other threads allocated meanwhile, which a second measurement shows, or the weights outgrow their
            # file. Then the arena must be larger, since one whose weights exceed its limit enforces no limit at all.
            measured_bytes = min(measured_bytes, load(weights_bytes=measured_bytes))
        self.size_bytes = max(measured_bytes, len(graph))

    def run(self, inputs: Mapping[str, Array], embedding: bool = False) -> list[Array]:
        """The graph's outputs. With `embedding`, which needs a graph from `with_embedding`, that follows them."""
        options = None
        if stopper := current_stopper.get():
            options = onnxruntime.RunOptions()
            options.log_severity_level = _LOG_NOTHING
            stopper.attach(self, options)
        elif self.max_run_s:
            with time_limit(self.max_run_s):
                return self.run(inputs, embedding)
        if self._closed_by:
            raise copy(self._closed_by)
        try:
            outputs: list[Array] = self._run(self._all_outputs if embedding else self._outputs, inputs, options)
        except Exception as error:
            if stopper and stopper.error:
                self.release_memory()
                raise copy(stopper.error) from None
            if _lacks_memory(error):
                self.release_memory()
                hint = " Send less at once, or raise NETKILN_RUN_MEMORY_BYTES." if self._arena else ""
                raise OverLimit("OUT_OF_MEMORY", f"The model ran out of memory on this input.{hint}") from error
            raise InvalidInput("MODEL_REFUSED", f"The model failed on this input: {_cause(error)}") from error
        finally:
            self.last_run_ended_at = monotonic()
        return outputs

    def release_memory(self) -> None:
        """Frees the blocks that earlier runs left for reuse, if it has a memory limit. Any thread may call it."""
        if self._arena:
            self._arena.shrink()

    def close(self, error: NetkilnError) -> None:
        """Stops its runs that have a stopper. They and all later runs raise `error`."""
        self._closed_by = error
        for stopper in list(Stopper.active):
            if stopper.session is self:
                stopper.stop(error)

    def step(self, tokens: Array, state: Any, other_inputs: Mapping[str, Array] = {}) -> Sequence[Any]:
        """One step of an autoregressive model. Returns the log-probabilities and the next state.

        On a GPU the state stays there and comes back as a handle, to pass to the next step or to `to_host`.
        """
        if not self._binding or self._closed_by:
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


class _Arena:
    """A pool of memory with a limit, for the one session that is loaded with `options` inside `with arena:`.

    onnxruntime can limit only the arena that is registered for the whole process. But a session keeps the one that was
    registered when it was loaded, so each can have its own, and a model that fills its arena starves no other.
    """

    _registering = threading.Lock()

    def __init__(self, limit_bytes: int, options: Any) -> None:
        self._limit_bytes = limit_bytes
        self._use_in(options)

    def __enter__(self) -> Self:
        self._registering.acquire()
        try:
            self._register(self._limit_bytes)
            # An arena can shrink only at the end of a run, so it gets a second session, which does nothing.
            self._idle_session = _load(_EMPTY_GRAPH, self._use_in(_session_options(threads=1)), "cpu")
        except BaseException:
            self._registering.release()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self._register(self._limit_bytes)  # An unused one, so that the session's arena is freed with the session.
        finally:
            self._registering.release()

    def shrink(self) -> None:
        options = onnxruntime.RunOptions()
        options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
        self._idle_session.run(None, {"x": np.empty(0, np.float32)}, options)

    @staticmethod
    def _use_in(options: Any) -> Any:
        options.add_session_config_entry("session.use_env_allocators", "1")
        # Each weight gets a block of its own size, and so does not keep a larger block from being freed.
        options.add_session_config_entry("session.use_device_allocator_for_initializers", "1")
        return options

    @staticmethod
    def _register(limit_bytes: int) -> None:
        arena_type, memory_type = onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR, onnxruntime.OrtMemType.DEFAULT
        sizes = {"max_mem": limit_bytes, "initial_chunk_size_bytes": _FIRST_BLOCK_BYTES}
        onnxruntime.create_and_register_allocator(
            onnxruntime.OrtMemoryInfo("Cpu", arena_type, 0, memory_type), onnxruntime.OrtArenaCfg(sizes)
        )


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

    def __call__(self, outputs: Sequence[str], inputs: Mapping[str, Array], options: Any = None) -> Any:
        signature: Any = tuple((name, array.shape, array.dtype.type) for name, array in inputs.items())
        with self._lock:
            binding, buffers = self._bind(signature)
            for buffer, array in zip(buffers, inputs.values(), strict=True):
                buffer.update_inplace(array)
            # The outputs are bound anew for each run, since their shapes may depend on the inputs' values.
            binding.clear_binding_outputs()
            for name in outputs:
                binding.bind_output(name, self._device)
            self._session.run_with_iobinding(binding, options)
            return binding.copy_outputs_to_cpu()


def place(
    graph: bytes,
    device: Device,
    trials: Sequence[Mapping[str, Array]],
    threads: int | None = None,
    run_bytes: int | None = None,
) -> Session:
    """Loads the graph on `device`. With `auto`, that is whichever device runs the inputs in `trials` faster.

    For a small model that is often the CPU, since copying to a GPU takes longer than the GPU saves.
    """
    if device != "auto":
        return Session(graph, device, threads, run_bytes)
    on_cpu = Session(graph, "cpu", threads, run_bytes)
    if has_cuda():
        with suppress(NetkilnError):  # If the GPU cannot load or run the graph, the CPU does.
            on_gpu = Session(graph, "cuda", threads)
            gpu_s = sum(map(on_gpu.seconds, trials))
            try:
                cpu_s = sum(map(on_cpu.seconds, trials))
            except (OverLimit, TimedOut):
                return on_gpu
            return on_gpu if gpu_s <= cpu_s else on_cpu
    return on_cpu


def _session_options(threads: int | None) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads or cpu_count()
    options.log_severity_level = _LOG_NOTHING
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # Idle threads would burn a core.
    # onnxruntime also reads a format of its own, which would get round the checks on imported models.
    options.add_session_config_entry("session.load_model_format", "ONNX")
    return options


def _load(graph: bytes, options: Any, device: str) -> Any:
    providers: list[object] = ["CPUExecutionProvider"]
    if device == "cuda" and has_cuda():
        onnxruntime.preload_dlls()
        # TF32 changes answers by about 4e-4, and the default search for kernels stalls on each new batch size.
        providers.insert(0, (_CUDA, {"use_tf32": 0, "cudnn_conv_algo_search": "HEURISTIC"}))
    session = onnxruntime.InferenceSession(graph, options, providers, enable_fallback=0)
    session._model_bytes = None  # It keeps the whole file only to fall back to another provider.
    return session


def _lacks_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError) or bool(_OUT_OF_MEMORY.search(str(error)))


def _cause(error: Exception) -> str:
    """The error's message on one line, without onnxruntime's status code and the paths of its source files."""
    text = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : |/\S+\.(cc|h):\d+ ", "", str(error))
    return " ".join(text.split())[:600]
