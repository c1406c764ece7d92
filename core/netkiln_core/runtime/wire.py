"""The little of protobuf's wire format that lets a reply be joined from cached pieces. Joined messages merge."""

from collections.abc import Callable, Sequence
from typing import Any

from netkiln.protocol.tensors import DTYPES, Array, to_bytes

Encode = Callable[[Sequence[Array]], bytes]


def field_start(number: int, size_bytes: int) -> bytes:
    """What precedes the content of a bytes, string or message field whose number is below 16."""
    start = [number << 3 | 2]
    while size_bytes > 127:
        start.append(size_bytes & 127 | 128)
        size_bytes >>= 7
    return bytes([*start, size_bytes])


def field(number: int, content: bytes) -> bytes:
    return field_start(number, len(content)) + content


def tensor_encoder(
    head: bytes, chosen: Sequence[tuple[int, str]], before: Callable[[int, Array, int], bytes]
) -> Encode:
    """Encodes the `chosen` outputs, each given by position and datatype.

    `before(position, output, size_bytes)` gives what precedes an output's bytes; it is asked again only if they change
    in shape or size.
    """
    # For each output: its position, its datatype unless NumPy has it, and the last shape, size and prefix.
    slots: list[list[Any]] = [
        [position, None if datatype in DTYPES else datatype, None, 0, b""] for position, datatype in chosen
    ]

    def encode(outputs: Sequence[Array]) -> bytes:
        parts = [head]
        for slot in slots:
            position, special, shape, size_bytes, prefix = slot
            output = outputs[position]
            data = to_bytes(output, special) if special else output.tobytes()
            if output.shape != shape or len(data) != size_bytes:
                slot[2:] = _, _, prefix = output.shape, len(data), before(position, output, len(data))
            parts += prefix, data
        return b"".join(parts)

    return encode
