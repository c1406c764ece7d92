"""A model's outputs as a PredictResponse."""

from collections.abc import Mapping, Sequence
from functools import partial

from netkiln.errors import OverLimit
from netkiln.protocol.limits import MAX_MESSAGE_BYTES
from netkiln.protocol.tensors import Array
from netkiln.v1 import predictions_pb2 as pb
from netkiln.v1.warnings_pb2 import ResultWarning
from netkiln_core.runtime.wire import field, field_start, tensor_encoder
from netkiln_service.serving.batcher import Encode
from netkiln_service.serving.model import ServedModel


def encoder(form: pb.PredictRequest, model: ServedModel) -> Encode:
    reply, manifest = pb.PredictResponse(model=model.ref.name, version=model.ref.version), model.manifest
    if not manifest.task:
        return _tensor_encoder(reply.SerializeToString(), model)
    if manifest.classes:
        reply.classes.extend(manifest.classes)
        encode = _label_encoder(reply.SerializeToString(), reply.classes)
    elif manifest.task == "transduce":
        encode = partial(_encode_texts, reply.SerializeToString())
    else:
        reply.targets.extend(manifest.spec.target)
        by_task = {"rate": _encode_ratings, "forecast": _encode_forecasts}
        encode = partial(by_task.get(manifest.task, _encode_values), reply.SerializeToString())

    def with_embeddings(outputs: Sequence[Array]) -> bytes:
        rows = outputs[-1]
        if manifest.HasField("series"):  # The steps of a forecast all have their series' embedding.
            rows = rows.repeat((outputs[1] != "").sum(axis=1), axis=0)
        return _with_embeddings(encode(outputs[:-1]), rows)

    return with_embeddings if form.embedding else encode


def with_errors(reply: bytes, errors: Mapping[int, str]) -> bytes:
    message = pb.PredictResponse.FromString(reply)
    for row, error in errors.items():
        message.predictions[row].CopyFrom(pb.Prediction(error=error))
    return message.SerializeToString()


def with_warnings(reply: bytes, warnings: Sequence[ResultWarning]) -> bytes:
    return reply + pb.PredictResponse(warnings=warnings).SerializeToString()


def embeddings(form: pb.PredictRequest, model: ServedModel, rows: Array) -> bytes:
    blank = pb.PredictResponse(model=model.ref.name, version=model.ref.version, predictions=[{}] * len(rows))
    return _with_embeddings(blank.SerializeToString(), rows)


def _with_embeddings(reply: bytes, rows: Array) -> bytes:
    message = pb.PredictResponse.FromString(reply)
    if len(reply) + rows.nbytes + 8 * len(rows) > MAX_MESSAGE_BYTES:
        raise OverLimit("TOO_MANY_ROWS", "With embeddings, the reply would be too large. Send fewer rows.")
    for one, row in zip(message.predictions, rows, strict=True):
        one.MergeFromString(field(pb.Prediction.EMBEDDING_FIELD_NUMBER, row.tobytes()))
    return message.SerializeToString()


def _tensor_encoder(head: bytes, model: ServedModel) -> Encode:
    infos = model.manifest.outputs

    def before(position: int, output: Array, size_bytes: int) -> bytes:
        tensor = pb.Tensor(name=infos[position].name, datatype=infos[position].datatype, shape=output.shape)
        start = tensor.SerializeToString() + field_start(pb.Tensor.DATA_FIELD_NUMBER, size_bytes)
        return field_start(pb.PredictResponse.TENSORS_FIELD_NUMBER, len(start) + size_bytes) + start

    return tensor_encoder(head, [(n, info.datatype) for n, info in enumerate(infos)], before)


def _encode_texts(head: bytes, outputs: Sequence[Array]) -> bytes:
    return head + pb.PredictResponse(predictions=[{"text": text} for text in outputs[0]]).SerializeToString()


def _encode_ratings(head: bytes, outputs: Sequence[Array]) -> bytes:
    if len(outputs) == 1:
        return _encode_values(head, outputs)
    reply = pb.PredictResponse()
    for items, values in zip(outputs[1], outputs[2].tolist(), strict=True):
        pairs = zip(items, values, strict=True)
        reply.predictions.add(items=[{"item": item, "value": value} for item, value in pairs if value == value])
    return head + reply.SerializeToString()


def _encode_values(head: bytes, outputs: Sequence[Array]) -> bytes:
    reply = pb.PredictResponse()
    for row in outputs[0].tolist():
        reply.predictions.add(values=row)
    return head + reply.SerializeToString()


def _encode_forecasts(head: bytes, outputs: Sequence[Array]) -> bytes:
    """A step that was not asked for has no time."""
    reply, (forecasts, times, names) = pb.PredictResponse(), outputs
    for steps, own_times, name in zip(forecasts.tolist(), times, names, strict=True):
        for values, time in zip(steps, own_times, strict=True):
            if time:
                reply.predictions.add(values=values, time=time, series=name)
    return head + reply.SerializeToString()


def _label_encoder(head: bytes, classes: Sequence[str]) -> Encode:
    """A prediction is one of these prefixes, chosen by its label, and then its row of probabilities as they lie."""
    row_bytes = 4 * len(classes)
    packed = field_start(pb.Prediction.PROBABILITIES_FIELD_NUMBER, row_bytes)
    starts = [field(pb.Prediction.LABEL_FIELD_NUMBER, label.encode()) + packed for label in classes]
    prefixes = [field_start(pb.PredictResponse.PREDICTIONS_FIELD_NUMBER, len(one) + row_bytes) + one for one in starts]
    most_rows = (MAX_MESSAGE_BYTES - len(head)) // (row_bytes + max(map(len, prefixes)))

    def encode(outputs: Sequence[Array]) -> bytes:
        rows = outputs[0]
        if len(rows) == 1:
            return head + prefixes[rows.argmax()] + rows.tobytes()
        if len(rows) > most_rows:
            raise OverLimit("TOO_MANY_ROWS", f"The reply would be too large. Send {most_rows:,} rows at most.")
        data, bests = rows.tobytes(), enumerate(rows.argmax(axis=1).tolist())
        return head + b"".join([prefixes[best] + data[n * row_bytes : (n + 1) * row_bytes] for n, best in bests])

    return encode
