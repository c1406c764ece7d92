"""A model's outputs as a PredictResponse."""

from collections.abc import Mapping, Sequence

from netkiln.errors import OverLimit
from netkiln.protocol.limits import MAX_MESSAGE_BYTES
from netkiln.protocol.tensors import Array
from netkiln.v1 import predictions_pb2 as pb
from netkiln.v1.warnings_pb2 import ResultWarning
from netkiln_core.kinds.base.inputs import Options
from netkiln_core.runtime.wire import field
from netkiln_service.serving.batcher import Encode
from netkiln_service.serving.model import ServedModel


def encoder(form: pb.PredictRequest, model: ServedModel) -> Encode:
    answers = model.pipeline.answers(Options(embedding=form.embedding, top=form.top))
    encode = answers.encoder(pb.PredictResponse(model=model.ref.name, version=model.ref.version).SerializeToString())

    def encode_with_embeddings(outputs: Sequence[Array]) -> bytes:
        *others, embedded = outputs
        return _with_embeddings(encode(others), embedded[answers.input_rows(others)])

    return encode_with_embeddings if form.embedding else encode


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
