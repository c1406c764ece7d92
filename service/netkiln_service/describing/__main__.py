"""A process that describes files, one after another. Its argument is the descriptor of a socket to its parent.

For each file it receives the other arguments of `describe` and then the file's descriptor. It answers with the
serialised description, or with the error.
"""

import sys
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from pathlib import Path

from netkiln.errors import NetkilnError
from netkiln_core.formats.description import describe
from netkiln_core.system.processes import exit_with_parent


def describe_next(parent: Connection) -> bytes | Exception:
    arguments = parent.recv()
    with open(recv_handle(parent), "rb") as file:
        try:
            return describe(file, *arguments).SerializeToString()
        except (NetkilnError, OSError) as error:
            return error.with_traceback(None)
        except MemoryError:
            return MemoryError()


if __name__ == "__main__":
    exit_with_parent()
    parent = Connection(int(sys.argv[1]))
    with suppress(OSError):  # If the container runs out of memory, Linux then kills this process first.
        Path("/proc/self/oom_score_adj").write_text("1000")
    with suppress(EOFError, BrokenPipeError):
        while True:
            parent.send(describe_next(parent))
