"""A model's outputs as a PredictResponse."""

from collections.abc import Mapping, Sequence
from functools import partial

from netkiln.errors import OverLimit
from netkiln.limits import MAX_MESSAGE_BYTES
from netkiln.tensors import Array
from netkiln.v1 import predictions_pb2 as pb
from netkiln_service.serving.batcher import Encode
from netkiln_service.serving.model import ServedModel
from netkiln_service.serving.wire import field, field_start, tensor_encoder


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
        encode = partial(_encode_ratings if manifest.task == "rate" else _encode_values, reply.SerializeToString())
    return (lambda outputs: _with_embeddings(encode(outputs[:-1]), outputs[-1])) if form.embedding else encode


def with_errors(reply: bytes, errors: Mapping[int, str]) -> bytes:
    message = pb.PredictResponse.FromString(reply)
    for row, error in errors.items():
        message.predictions[row].CopyFrom(pb.Prediction(error=error))
    return message.SerializeToString()


def embeddings(form: pb.PredictRequest, model: ServedModel, rows: Array) -> bytes:
    blank = pb.PredictResponse(model=model.ref.name, version=model.ref.version, predictions=[{}] * len(rows))
    return _with_embeddings(blank.SerializeToString(), rows)


def _with_embeddings(reply: bytes, rows: Array) -> bytes:
    """The steps of a forecast all have their series' embedding."""
    message = pb.PredictResponse.FromString(reply)
    each = len(message.predictions) // len(rows)
    if len(reply) + each * (rows.nbytes + 8 * len(rows)) > MAX_MESSAGE_BYTES:
        raise OverLimit("TOO_MANY_ROWS", "With embeddings, the reply would be too large. Send fewer rows.")
    for number, one in enumerate(message.predictions):
        one.MergeFromString(field(pb.Prediction.EMBEDDING_FIELD_NUMBER, rows[number // each].tobytes()))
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
    """A forecast has a row of values for each step of each series, and their times and names after them."""
    reply, values = pb.PredictResponse(), outputs[0]
    for row in values.reshape(-1, values.shape[-1]).tolist():
        reply.predictions.add(values=row)
    if len(outputs) > 1:
        for one, time, series in zip(
            reply.predictions, outputs[1].flat, outputs[2].repeat(values.shape[1]), strict=True
        ):
            one.time, one.series = time, series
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
