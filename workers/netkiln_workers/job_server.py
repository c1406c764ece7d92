"""Imports what jobs need once, which takes seconds, and then forks one process after another, each for one job.

It never touches CUDA or starts a thread itself, since neither survives a fork. Its lines to the supervisor are
"pid N" for each new process and "exit N" for its end; between them, a job's beats are empty lines.
"""

import gc
import os
import select
import signal
import sys
import traceback
from importlib import import_module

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


def serve(lines_fd: int) -> None:
    while True:
        ended, alive = os.pipe()
        if not (pid := os.fork()):
            _work(lines_fd)
        os.close(alive)
        waiting = select.poll()
        for fd in (ended, lines_fd):
            waiting.register(fd, 0)  # Either wakes it by being closed at the far end.
        if lines_fd in dict(waiting.poll()):
            os.killpg(0, signal.SIGKILL)
        os.close(ended)
        os.write(lines_fd, b"exit %d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


def _work(lines_fd: int) -> None:
    try:
        runner.main(lines_fd)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)  # Everything is committed, and unloading torch takes a while.


if __name__ == "__main__":
    keep_freed_memory(512 << 20)
    _preload()
    gc.freeze()  # Or each job's first collection would copy every page that holds an object.
    serve(int(sys.argv[1]))
