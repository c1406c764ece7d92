"""Errors on the wire: a gRPC status whose details hold a google.rpc.ErrorInfo with the reason."""

import grpc
from google.rpc import error_details_pb2, status_pb2

from netkiln.errors import NetkilnError

DETAILS_KEY = "grpc-status-details-bin"
# gRPC clients drop trailers of more than about 8 KB. An error's text is in them twice: in the details, and in
# grpc-message, where percent-encoding can triple its length.
_MAX_TEXT_BYTES = 1500


def encode_error(error: NetkilnError) -> tuple[grpc.StatusCode, str, bytes]:
    """Returns the status code, its text, and the value of the details trailer."""
    code = grpc.StatusCode[error.code]
    text = error.message.encode(errors="replace")[:_MAX_TEXT_BYTES].decode(errors="ignore")
    code_number, _ = code.value
    status = status_pb2.Status(code=code_number, message=text)
    status.details.add().Pack(error_details_pb2.ErrorInfo(reason=error.reason, domain="netkiln"))
    return code, text, status.SerializeToString()


def decode_error(code: grpc.StatusCode, text: str, details: bytes) -> NetkilnError:
    """Rebuilds the error that `encode_error` was given. A status without details has its code as its reason."""
    info = error_details_pb2.ErrorInfo(reason=code.name)
    for detail in status_pb2.Status.FromString(details).details:
        detail.Unpack(info)
    error = _error_class(code.name)(info.reason, text)
    error.code = code.name
    return error


def _error_class(code_name: str) -> type[NetkilnError]:
    for error_class in NetkilnError.__subclasses__():
        if error_class.code == code_name:
            return error_class
    return NetkilnError
