"""Child processes that never outlive their parent.

A child's standard input is a pipe that only the parent holds. However the parent ends, the pipe closes and the child
exits. Each child has a session of its own, so that Ctrl-C reaches only the parent, which stops children in order.
"""

import logging
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from netkiln_core.system.settings import Settings

log = logging.getLogger(__name__)

# How long a job gets to save a checkpoint when its worker is stopped.
STOP_GRACE_S = 15


def start_child(
    module: str,
    settings: Settings,
    *arguments: str,
    fds: Sequence[int] = (),
    defaults: Mapping[str, str] = {},
    variables: Mapping[str, str] = {},
) -> subprocess.Popen[bytes]:
    """Runs `module`, which must call `follow_parent`. `defaults` are variables that the environment may override."""
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module, *arguments],  # -P: the user's working folder must not shadow a package.
        env={**defaults, **os.environ, **settings.as_environment(), **variables},
        stdin=subprocess.PIPE,
        stdout=sys.__stderr__,
        bufsize=0,
        pass_fds=fds,
        start_new_session=True,
    )


def follow_parent(on_line: Callable[[bytes], object] = bytes) -> None:
    """Exits as soon as the parent is gone. Until then, hands `on_line` each line that the parent sends."""

    def listen() -> None:
        # Unbuffered, because a daemon thread that holds a buffer's lock aborts the interpreter's shutdown.
        for line in open(0, "rb", buffering=0, closefd=False):  # noqa: SIM115
            on_line(line)
        os._exit(1)

    threading.Thread(target=listen, daemon=True).start()


def stop_child(child: subprocess.Popen[bytes], grace_s: float) -> None:
    child.terminate()
    try:
        child.wait(grace_s)
    except subprocess.TimeoutExpired:
        child.kill()
        child.wait()
    assert child.stdin
    child.stdin.close()


@contextmanager
def kept_running(module: str, settings: Settings, *arguments: str) -> Iterator[Callable[[], None]]:
    """Runs a child while the block lasts, and starts it again if it dies. What it gives starts the stopping early."""
    stop = threading.Event()

    def keep() -> None:
        while not stop.is_set():
            child = start_child(module, settings, *arguments)
            while child.poll() is None and not stop.wait(0.5):
                pass
            stop_child(child, max(STOP_GRACE_S, settings.drain_s) + 3)
            if not stop.wait(1):
                log.warning("%s ended with status %d, and is started again.", module, child.returncode)

    keeper = threading.Thread(target=keep, daemon=True)
    keeper.start()
    try:
        yield stop.set
    finally:
        stop.set()
        keeper.join()


def run_python(code: str) -> bool:
    """Whether it succeeds, in a process of its own."""
    return not subprocess.run([sys.executable, "-P", "-c", code], capture_output=True).returncode
