"""The budget for the requests and replies that a process holds in memory. Both ports count against it."""

from netkiln.errors import OverLimit
from netkiln.protocol.limits import MAX_MESSAGE_BYTES
from netkiln_core.system.machine import memory_bytes
from netkiln_core.system.settings import Settings

# A request or a reply of up to this size passes even when the budget is spent, so that small calls keep working.
SMALL_MESSAGE_BYTES = 1 << 16
_MIN_DEFAULT_BYTES = MAX_MESSAGE_BYTES + (16 << 20)  # The largest message has to fit beside ordinary traffic.
_MAX_DEFAULT_BYTES = 1 << 30


class BufferBudget:
    def __init__(self, settings: Settings) -> None:
        self.max_bytes = _max_bytes(settings)
        self.used_bytes = 0

    def is_full(self) -> bool:
        return self.used_bytes > self.max_bytes

    def refusal(self) -> OverLimit:
        return OverLimit(
            "OVERLOADED",
            f"Requests and replies fill the server's {self.max_bytes:,} bytes of buffers. Try again shortly, send "
            "less at a time, or raise NETKILN_MAX_BUFFERED_BYTES.",
        )


def _max_bytes(settings: Settings) -> int:
    """By default the serving processes share an eighth of the memory, since parsing a message copies it a few times."""
    share = memory_bytes() // 8 // (settings.processes or 1)
    return settings.max_buffered_bytes or min(max(share, _MIN_DEFAULT_BYTES), _MAX_DEFAULT_BYTES)
