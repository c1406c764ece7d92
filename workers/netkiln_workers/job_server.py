"""A fork server. It imports what jobs need once, which takes seconds, and then forks a process for each job in turn.

It never touches CUDA or starts a thread itself, since neither survives a fork. The supervisor reads lines from it:
"pid N" from each new process, an empty line for each of a job's heartbeats, and "exit N" when the process has ended.
"""

import gc
import os
import select
import signal
import sys
import traceback
from importlib import import_module
from typing import NoReturn

import torch

from netkiln_core.system.machine import keep_freed_memory
from netkiln_workers import runner

# What jobs would otherwise import on first use.
_PRELOADED_MODULES = (
    "torch.onnx",
    "pyarrow.parquet",
    "pyarrow.csv",
    "chardet",
    "numpy.ma",
    "numpy.random",
    "sklearn.metrics",
)


def _preload() -> None:
    for name in _PRELOADED_MODULES:
        import_module(name)
    # Making the first optimiser imports PyTorch's compiler, which takes 1.4 s. It does not touch CUDA.
    torch.optim.SGD([torch.zeros(1)])


def serve(status_fd: int) -> None:
    """Keeps one job process alive at a time, until the supervisor closes its end of `status_fd`."""
    while True:
        # Nothing is written to this pipe. The child holds its write end, so the pipe closes when the child exits.
        child_exit_fd, held_by_child_fd = os.pipe()
        pid = os.fork()
        if pid == 0:
            _run_job_process(status_fd)
        os.close(held_by_child_fd)

        poller = select.poll()
        for fd in (child_exit_fd, status_fd):
            poller.register(fd, 0)  # With no events asked for, poll reports only that the other end was closed.
        closed_fds = [fd for fd, _ in poller.poll()]
        if status_fd in closed_fds:  # The supervisor is gone, so end this process and its child.
            os.killpg(0, signal.SIGKILL)

        os.close(child_exit_fd)
        _, status = os.waitpid(pid, 0)
        os.write(status_fd, b"exit %d\n" % os.waitstatus_to_exitcode(status))


def _run_job_process(status_fd: int) -> NoReturn:
    try:
        runner.main(status_fd)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)  # Skips Python's shutdown: the job's results are already stored, and unloading torch is slow.


if __name__ == "__main__":
    keep_freed_memory(512 << 20)
    _preload()
    # Otherwise each child's first garbage collection would write to, and so copy, every page that holds an object.
    gc.freeze()
    serve(int(sys.argv[1]))
