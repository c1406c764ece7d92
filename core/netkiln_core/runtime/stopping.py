"""Stops a model that is running on another thread.

onnxruntime checks for a stop between operators, so the operator that is running always finishes first.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from copy import copy
from typing import Any, ClassVar

from netkiln.errors import NetkilnError, TimedOut

current_stopper: ContextVar["Stopper | None"] = ContextVar("stopper", default=None)


class Stopper:
    """Any thread may call `stop`, which ends the runs that are made inside `with stopper:`, now and later."""

    active: ClassVar[set["Stopper"]] = set()
    """Those whose `with` block has begun and not ended."""

    def __init__(self) -> None:
        self.error: NetkilnError | None = None
        """What the stopped runs raise."""
        self.session: object = None
        """The session of the latest run."""
        self._run_options: Any = None

    def __enter__(self) -> None:
        self._token = current_stopper.set(self)
        self.active.add(self)

    def __exit__(self, *_: object) -> None:
        self.active.discard(self)
        current_stopper.reset(self._token)
        self.session = None

    def attach(self, session: object, run_options: Any) -> None:
        """A session calls this before each run, with onnxruntime's options for that run."""
        self.session = session
        self._run_options = run_options
        if self.error:
            run_options.terminate = True

    def stop(self, error: NetkilnError) -> None:
        self.error = self.error or copy(error)
        if self._run_options:
            self._run_options.terminate = True


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Runs that are made in this block raise `TimedOut` once it has lasted `seconds`."""
    stopper = Stopper()
    timer = threading.Timer(seconds, stopper.stop, [run_too_long(seconds)])
    timer.daemon = True
    timer.start()
    try:
        with stopper:
            yield
    finally:
        timer.cancel()


def run_too_long(limit_s: float) -> TimedOut:
    return TimedOut(
        "RUN_TOO_LONG",
        f"The model was stopped after running for {limit_s:g} s. Send less at once, or raise NETKILN_MAX_RUN_S.",
    )
