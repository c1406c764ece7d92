"""Just enough of protobuf's wire format to build a reply from cached pieces, without making a message object.

This works because concatenating two serialised messages gives the serialisation of the two merged.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from netkiln.protocol.tensors import DTYPES, Array, to_bytes

Encode = Callable[[Sequence[Array]], bytes]

_LENGTH_DELIMITED = 2  # The wire type of bytes, strings and messages.


def field_start(number: int, size_bytes: int) -> bytes:
    """The tag and length that precede a bytes, string or message field. `number` must be below 16."""
    encoded = [number << 3 | _LENGTH_DELIMITED]
    # The length is a varint: seven bits to a byte, lowest first, with the top bit set on all bytes but the last.
    while size_bytes > 0x7F:
        encoded.append(size_bytes & 0x7F | 0x80)
        size_bytes >>= 7
    return bytes([*encoded, size_bytes])


def field(number: int, content: bytes) -> bytes:
    return field_start(number, len(content)) + content


@dataclass(slots=True)
class _OutputField:
    """One output in a reply, with the prefix that it last had and the shape and size that this prefix is for."""

    position: int
    datatype: str
    is_numpy_datatype: bool
    prefix: bytes = b""
    shape: tuple[int, ...] | None = None
    size_bytes: int = 0


def tensor_encoder(
    head: bytes, chosen: Sequence[tuple[int, str]], make_prefix: Callable[[int, Array, int], bytes]
) -> Encode:
    """An encoder whose replies are `head`, followed by a prefix and the raw bytes for each of the `chosen` outputs.

    `chosen` has each output's position and datatype. `make_prefix(position, output, size_bytes)` is called only when an
    output's shape or size differs from the last reply's.
    """
    fields = [_OutputField(position, datatype, datatype in DTYPES) for position, datatype in chosen]

    def encode(outputs: Sequence[Array]) -> bytes:
        parts = [head]
        for cached in fields:
            output = outputs[cached.position]
            data = output.tobytes() if cached.is_numpy_datatype else to_bytes(output, cached.datatype)
            if output.shape != cached.shape or len(data) != cached.size_bytes:
                cached.prefix = make_prefix(cached.position, output, len(data))
                cached.shape = output.shape
                cached.size_bytes = len(data)
            parts += cached.prefix, data
        return b"".join(parts)

    return encode
