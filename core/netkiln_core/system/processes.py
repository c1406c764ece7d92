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
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # A child that needs no settings starts sooner without pydantic.
    from netkiln_core.system.settings import Settings

log = logging.getLogger(__name__)

# How long a job gets to save a checkpoint when its worker is stopped.
STOP_GRACE_S = 15


def start_child(
    module: str,
    settings: "Settings",
    *arguments: str,
    fds: Sequence[int] = (),
    defaults: Mapping[str, str] = {},
    variables: Mapping[str, str] = {},
) -> subprocess.Popen[bytes]:
    """Runs `module` in a child process with the same settings. The module must call `exit_with_parent`.

    The child inherits the file descriptors `fds`. `defaults` and `variables` are environment variables for it: this
    process's environment overrides `defaults`, and `variables` override everything.
    """
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module, *arguments],  # -P: the user's working folder must not shadow a package.
        env={**defaults, **os.environ, **settings.as_environment(), **variables},
        stdin=subprocess.PIPE,
        stdout=sys.__stderr__,
        bufsize=0,
        pass_fds=fds,
        start_new_session=True,
    )


def exit_with_parent(on_line: Callable[[bytes], object] | None = None) -> None:
    """Starts a thread that ends this process when its parent is gone, and calls `on_line` with each line it sends."""

    def listen() -> None:
        # Unbuffered, because a daemon thread that holds a buffer's lock aborts the interpreter's shutdown.
        for line in open(0, "rb", buffering=0, closefd=False):  # noqa: SIM115
            if on_line:
                on_line(line)
        os._exit(1)

    threading.Thread(target=listen, daemon=True).start()


def stop_child(child: subprocess.Popen[bytes], grace_s: float) -> None:
    """Sends SIGTERM, and then SIGKILL if the child is still running after `grace_s`."""
    child.terminate()
    try:
        child.wait(grace_s)
    except subprocess.TimeoutExpired:
        child.kill()
        child.wait()
    assert child.stdin
    child.stdin.close()


@contextmanager
def supervised_child(module: str, settings: "Settings", *arguments: str) -> Iterator[Callable[[], None]]:
    """Runs a child process while the block lasts, and restarts it if it dies.

    It yields a function that begins to stop the child without waiting, for use before the block ends.
    """
    stop = threading.Event()

    def supervise() -> None:
        while not stop.is_set():
            child = start_child(module, settings, *arguments)
            while child.poll() is None and not stop.wait(0.5):
                pass
            stop_child(child, max(STOP_GRACE_S, settings.drain_s) + 3)
            if not stop.wait(1):
                log.warning("%s ended with status %d, and is started again.", module, child.returncode)

    supervisor = threading.Thread(target=supervise, daemon=True)
    supervisor.start()
    try:
        yield stop.set
    finally:
        stop.set()
        supervisor.join()


def run_python(code: str) -> bool:
    """Runs Python code in a separate process, and returns whether it succeeded."""
    return subprocess.run([sys.executable, "-P", "-c", code], capture_output=True).returncode == 0
