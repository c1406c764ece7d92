"""The Celery worker. It only hands job ids to the supervisor, and imports no torch."""

import logging
import os
import threading
import warnings
from importlib.util import find_spec

from celery import signals
from celery.apps import worker as celery_worker
from celery.exceptions import SecurityWarning

from netkiln_core.store import Store
from netkiln_core.store.broker import TASK_NAME, Broker, queue_name
from netkiln_core.system.logs import start_logging
from netkiln_core.system.processes import follow_parent
from netkiln_core.system.settings import Settings
from netkiln_core.system.tracing import finish_tracing, start_tracing
from netkiln_workers.supervisor import Supervisor

log = logging.getLogger("netkiln_workers")


def check_installed() -> None:
    """What jobs import, found missing now and not at the first job."""
    for package in ("torch", "onnx", "onnxruntime", "safetensors"):
        if not find_spec(package):
            raise ModuleNotFoundError(name=package)


def run_worker(settings: Settings) -> None:
    """Runs until SIGTERM or SIGINT. A running job then saves a checkpoint and goes back in the queue."""
    start_tracing("netkiln-worker")
    settings.home.mkdir(parents=True, exist_ok=True, mode=0o700)
    store = Store(settings)
    store.database.migrate()
    app = Broker(settings.broker_url).app
    supervisor = Supervisor(store)

    def run_job(job_id: str) -> None:
        supervisor.run(job_id)

    def leave() -> None:
        supervisor.close()
        finish_tracing()
        os._exit(0)

    def leave_soon(**_: object) -> None:
        """Celery takes seconds more to stop, and loses nothing if it does not: the service sends its messages again."""
        supervisor.stop()
        threading.Thread(target=leave).start()

    app.task(run_job, name=TASK_NAME, shared=False)
    signals.setup_logging.connect(lambda **_: None, weak=False)  # Any receiver stops Celery from setting up its own.
    signals.worker_ready.connect(lambda **_: log.info("The worker is ready."), weak=False)
    signals.worker_shutting_down.connect(leave_soon, weak=False)
    celery_worker.safe_say = lambda *_, **__: None  # It prints past the log.
    warnings.simplefilter("ignore", SecurityWarning)  # It warns of root because of pickle, which is never accepted.
    try:
        # A thread waits for the job's process, so that the consumer stays connected meanwhile.
        quiet = dict.fromkeys(["quiet", "without_gossip", "without_mingle", "without_heartbeat"], True)
        app.Worker(
            pool_cls="threads",
            concurrency=supervisor.pool.size,
            queues=list(map(queue_name, supervisor.queues)),
            **quiet,
        ).start()
    finally:
        supervisor.close()


if __name__ == "__main__":
    follow_parent()
    start_logging((settings := Settings.load()).log_format)
    run_worker(settings)
