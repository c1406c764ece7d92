"""gRPC's own wire format inside HTTP/2: messages with a five-byte prefix, and the status."""

import base64
import math
import re
import zlib
from collections.abc import Iterable
from struct import Struct
from urllib.parse import quote

from grpc import StatusCode

Headers = list[tuple[bytes, bytes]]

PREFIX = Struct(">BI")  # Whether the message is compressed, and its size.
# zlib's `wbits` for each supported grpc-encoding.
ENCODINGS = {b"identity": 0, b"gzip": 16 + zlib.MAX_WBITS, b"deflate": zlib.MAX_WBITS}
_TIMEOUT_UNIT_S = {b"H": 3600, b"M": 60, b"S": 1, b"m": 1e-3, b"u": 1e-6, b"n": 1e-9}
# The grpc-message trailer percent-encodes everything but printable ASCII.
_UNESCAPED = bytes(range(32, 127)).replace(b"%", b"")


class Abort(Exception):
    """Ends a call with a status."""

    def __init__(self, code: StatusCode, text: str = "", metadata: Iterable[tuple[str, str | bytes]] = ()) -> None:
        self.code = code
        self.trailers: Headers = [(b"grpc-status", b"%d" % code.value[0])]
        if text.strip():  # HTTP/2 allows no space at either end of a value.
            self.trailers.append((b"grpc-message", quote(text.strip(), _UNESCAPED).encode()))
        for key, value in metadata:
            encoded = base64.b64encode(value).rstrip(b"=") if isinstance(value, bytes) else value.encode()
            self.trailers.append((key.encode(), encoded))


def timeout_s(header: bytes) -> float:
    """Parses a grpc-timeout header, such as "50m" for 50 milliseconds. A malformed one sets no limit."""
    match = re.fullmatch(rb"([0-9]{1,8})([HMSmun])", header)
    return int(match[1]) * _TIMEOUT_UNIT_S[match[2]] if match else math.inf


def too_large(max_bytes: int) -> Abort:
    return Abort(StatusCode.RESOURCE_EXHAUSTED, f"A message may have {max_bytes:,} bytes at most.")


class Deframer:
    """Cuts a stream of bytes into messages. One that is too large is refused as soon as its prefix has arrived."""

    def __init__(self, encoding: bytes, max_bytes: int) -> None:
        self.held_bytes = 0
        """The size so far of the message that is still incomplete."""
        self._encoding = encoding
        self._max_bytes = max_bytes
        self._parts: list[bytes] = []
        self._needed_bytes = PREFIX.size  # Until this many are held, joining the parts would be wasted work.

    def feed(self, data: bytes) -> list[tuple[bool, bytes]]:
        """Returns the messages that `data` completes, each as the arguments for `decompress`."""
        self._parts.append(data)
        self.held_bytes += len(data)
        if self.held_bytes < self._needed_bytes:
            return []
        buffer = b"".join(self._parts)
        messages = []
        start = 0
        self._needed_bytes = PREFIX.size
        while len(buffer) - start >= PREFIX.size:
            flag, size_bytes = PREFIX.unpack_from(buffer, start)
            is_compressed = flag == 1
            if flag > 1 or (is_compressed and self._encoding == b"identity"):
                raise Abort(StatusCode.INTERNAL, "A message's compression flag does not fit the call's grpc-encoding.")
            if size_bytes > self._max_bytes:
                raise too_large(self._max_bytes)
            end = start + PREFIX.size + size_bytes
            if end > len(buffer):
                self._needed_bytes = end - start
                break
            messages.append((is_compressed, buffer[start + PREFIX.size : end]))
            start = end
        self._parts = [buffer[start:]]
        self.held_bytes = len(buffer) - start
        return messages

    def decompress(self, is_compressed: bool, message: bytes) -> bytes:
        if not is_compressed:
            return message
        inflater = zlib.decompressobj(ENCODINGS[self._encoding])
        try:
            message = inflater.decompress(message, self._max_bytes + 1)
        except zlib.error:
            message = b""  # It is reported below, along with a truncated one.
        if len(message) > self._max_bytes:
            raise too_large(self._max_bytes)
        if not inflater.eof:
            raise Abort(StatusCode.INTERNAL, "A compressed message is damaged.")
        return message
