"""A quantisation job. Scales are fixed from calibration rows: dynamic ones make a row depend on its batch."""

import logging
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import onnx

from netkiln.errors import FailedPrecondition, InvalidInput, NetkilnError
from netkiln.files.splits import CALIBRATION
from netkiln.protocol.names import ModelRef
from netkiln.protocol.tensors import Array
from netkiln.protocol.version_files import GRAPH_FILE
from netkiln.v1.jobs_pb2 import Job, JobResult
from netkiln_core.kinds.base.inputs import Inputs
from netkiln_core.kinds.base.pieces import in_pieces
from netkiln_core.kinds.base.tensor_pipeline import TensorPipeline
from netkiln_core.kinds.loaded_model import LoadedModel
from netkiln_core.kinds.registry import pipeline_of
from netkiln_core.runtime.sessions import Session
from netkiln_workers.attempt import Attempt
from netkiln_workers.jobs.evaluation import with_progress
from netkiln_workers.jobs.predictor import Predictor, stored_version

MAX_CALIBRATION_ROWS = 512
MAX_COMPARED_ROWS = 10_000
PER_CHANNEL_OPSET = 13
_DENSE_OPERATORS = ["Gemm", "MatMul", "Relu"]
# Softmax is left out, since its probabilities would come in steps of 1/255.
_ALL_OPERATORS = [*_DENSE_OPERATORS, "Conv", "Add", "Flatten", "MaxPool", "Reshape"]


class _Measured(NamedTuple):
    outputs: Array
    """The first output, flat for each row."""
    metrics: dict[str, float]


def quantise(attempt: Attempt, job: Job) -> None:
    work = job.quantisation
    version, original = stored_version(attempt, work.model)
    pipeline = pipeline_of(version)
    assert isinstance(pipeline, TensorPipeline)
    stored = pipeline.stored_rows(attempt.data(work), CALIBRATION, unlabelled=True)
    if stored.row_count < 2:
        raise InvalidInput("BAD_DATA", "Quantisation needs two rows or more: some to calibrate, and some to compare.")
    shuffled = np.random.default_rng(0).permutation(stored.row_count).tolist()
    calibration_count = min(MAX_CALIBRATION_ROWS, stored.row_count // 2)
    calibration_rows = shuffled[:calibration_count]
    compared_rows = sorted(shuffled[calibration_count:][:MAX_COMPARED_ROWS])

    piece_rows = pipeline.stored_piece_rows
    calibration = [stored.encode(piece.rows) for piece in in_pieces(calibration_rows, piece_rows, stored.encode)]
    for inputs in calibration:
        pipeline.check_values(inputs)
    trial = stored.encode(compared_rows[:piece_rows])
    quantised = _fastest_quantised(original, calibration, trial)

    def measured(graph: bytes) -> _Measured:
        model = LoadedModel(version, graph, threads=1)
        pieces = with_progress(attempt, in_pieces(compared_rows, piece_rows, stored.encode), len(compared_rows))
        predicted = Predictor(model, attempt.tick, first_output_only=True).predict(pieces)
        outputs = predicted.first_output().reshape(len(compared_rows), -1)
        metrics = {"rows_per_s": trial.rows / model.session.seconds(trial, budget_s=0.3)}
        if stored.labels:
            labels = stored.labels._replace(codes=stored.labels.codes[compared_rows])
            metrics["accuracy"] = pipeline.score_labels(outputs, labels).metrics["accuracy"]
        return _Measured(outputs.astype(float), metrics)

    metrics = _compared(measured(original), measured(quantised))
    manifest = version.manifest
    manifest.quantised_from = version.name
    manifest.ClearField("per_class")
    manifest.metrics.clear()
    manifest.metrics.update(metrics)
    result = JobResult(model=ModelRef.parse(work.model).name, rows=len(compared_rows), metrics=metrics)
    attempt.publish(result, manifest, {GRAPH_FILE: quantised}, work.promote)


def _compared(original: _Measured, quantised: _Measured) -> dict[str, float]:
    before, after = original.outputs, quantised.outputs
    metrics = quantised.metrics | {f"original_{name}": value for name, value in original.metrics.items()}
    metrics["relative_error"] = float(np.linalg.norm(after - before) / (np.linalg.norm(before) or 1))
    if before.shape[1] > 1:
        metrics["agreement"] = float(np.mean(before.argmax(axis=1) == after.argmax(axis=1)))
    return metrics


def _fastest_quantised(graph: bytes, calibration: list[Inputs], trial: Inputs) -> bytes:
    """A convolution with few channels is slower in int8, so leaving the convolutions out is tried too."""
    used = {node.op_type for node in onnx.load_from_string(graph).graph.node}
    choices = []
    if "Conv" in used:
        choices.append(_ALL_OPERATORS)
    if used & {"Gemm", "MatMul"}:
        choices.append(_DENSE_OPERATORS)
    if not choices:
        raise FailedPrecondition("CANNOT_QUANTISE", "The model has no convolution or dense layer to quantise.")
    graphs = [_quantised(graph, operators, iter(calibration)) for operators in choices]
    return min(graphs, key=lambda graph: Session(graph, threads=1).seconds(trial))


def _quantised(graph: bytes, operators: list[str], calibration: Iterator[Inputs]) -> bytes:
    from onnxruntime import quantization  # Slow to import, and only this kind of job needs it.

    class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
        def get_next(self) -> Inputs | None:
            return next(calibration, None)

    model = onnx.load_from_string(graph)
    logging.getLogger().setLevel(logging.ERROR)  # It logs advice for its own command line.
    try:
        if any(not opset.domain and opset.version < PER_CHANNEL_OPSET for opset in model.opset_import):
            model = onnx.version_converter.convert_version(model, PER_CHANNEL_OPSET)
            model.ir_version = max(model.ir_version, 7)
        weights = {tensor.name for tensor in model.graph.initializer}
        inputs = [value for value in model.graph.input if value.name not in weights]  # Old files list weights too.
        del model.graph.input[:]
        model.graph.input.extend(inputs)
        with TemporaryDirectory() as folder:
            quantization.quantize_static(
                model,
                target := Path(folder, GRAPH_FILE),
                Reader(),
                op_types_to_quantize=operators,
                per_channel=True,
                reduce_range=True,  # Full-range weights overflow on x86 processors without VNNI.
                activation_type=quantization.QuantType.QUInt8,
            )
            return target.read_bytes()
    except (NetkilnError, MemoryError):
        raise
    except Exception as error:  # The converter and the quantiser raise many kinds.
        raise FailedPrecondition("CANNOT_QUANTISE", f"The model cannot be quantised: {str(error)[:500]}") from error
