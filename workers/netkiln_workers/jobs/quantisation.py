"""A quantisation job. Scales are fixed from calibration rows: dynamic ones make a row depend on its batch."""

import logging
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx

from netkiln.errors import FailedPrecondition, InvalidInput, NetkilnError
from netkiln.files.splits import CALIBRATION
from netkiln.protocol.version_files import GRAPH_FILE
from netkiln.v1.jobs_pb2 import Job, JobResult
from netkiln_core.kinds.base.pipeline import Inputs
from netkiln_core.runtime.sessions import Session
from netkiln_workers.attempt import Attempt
from netkiln_workers.jobs.scoring import Scoring

MAX_CALIBRATION_ROWS = 512
MAX_COMPARED_ROWS = 10_000
PER_CHANNEL_OPSET = 13
_DENSE = ["Gemm", "MatMul", "Relu"]
# Not Softmax: probabilities would come in steps of 1/255.
_ALL = [*_DENSE, "Conv", "Add", "Flatten", "MaxPool", "Reshape"]


def quantise(attempt: Attempt, job: Job) -> None:
    scoring = Scoring(attempt, job.quantisation, CALIBRATION)
    manifest, rows = scoring.manifest, np.random.default_rng(0).permutation(scoring.all_rows)
    if len(rows) < 2:
        raise InvalidInput("BAD_DATA", "Quantisation needs two rows or more: some to calibrate, and some to compare.")
    calibration, compared = np.split(rows, [min(MAX_CALIBRATION_ROWS, len(rows) // 2)])
    compared = compared[:MAX_COMPARED_ROWS]
    batches, trial = list(scoring.batches(calibration)), next(scoring.batches(compared))
    # A convolution with few channels is slower in int8, so leaving convolutions out is tried too.
    used = {node.op_type for node in onnx.load_from_string(scoring.graph).graph.node}
    choices = [kinds for kinds, needs in ((_ALL, {"Conv"}), (_DENSE, {"Gemm", "MatMul"})) if used & needs]
    if not choices:
        raise FailedPrecondition("CANNOT_QUANTISE", "The model has no convolution or dense layer to quantise.")
    graphs = [_quantised(scoring.graph, kinds, iter(batches)) for kinds in choices]
    graph = min(graphs, key=lambda graph: Session(graph, threads=1).seconds(trial))

    metrics, outputs = {}, []
    for prefix, content in {"original_": scoring.graph, "": graph}.items():
        session = Session(content, threads=1)
        outputs.append(scoring.outputs(session, compared))
        metrics[f"{prefix}rows_per_s"] = len(next(iter(trial.values()))) / session.seconds(trial, budget_s=0.3)
        if scoring.labels:
            metrics[f"{prefix}accuracy"] = scoring.result(outputs[-1], compared).metrics["accuracy"]
    before, after = (output.astype(float) for output in outputs)
    metrics["relative_error"] = float(np.linalg.norm(after - before) / (np.linalg.norm(before) or 1))
    if before.shape[1] > 1:
        metrics["agreement"] = float(np.mean(before.argmax(axis=1) == after.argmax(axis=1)))

    manifest.quantised_from = str(scoring.ref)
    manifest.metrics.clear()
    manifest.ClearField("per_class")
    manifest.metrics.update(metrics)
    result = JobResult(model=scoring.ref.name, rows=len(compared), metrics=metrics)
    attempt.publish(result, manifest, {GRAPH_FILE: graph}, job.quantisation.promote)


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
