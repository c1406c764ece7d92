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
from netkiln_core.system.processes import exit_with_parent
from netkiln_core.system.settings import Settings
from netkiln_core.system.tracing import finish_tracing, start_tracing
from netkiln_workers.supervisor import Supervisor

log = logging.getLogger("netkiln_workers")


def check_installed() -> None:
    """Raises if a package that jobs import is missing, so that this shows at start-up and not in the first job."""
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

    app.task(run_job, name=TASK_NAME, shared=False)
    _silence_celery()
    _exit_promptly_on_shutdown(supervisor)
    signals.worker_ready.connect(lambda **_: log.info("The worker is ready."), weak=False)
    try:
        app.Worker(
            # Each task is a thread that waits for its job's process, so Celery stays connected to the broker meanwhile.
            pool_cls="threads",
            concurrency=supervisor.pool.size,
            queues=[queue_name(queue) for queue in supervisor.queues],
            quiet=True,
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=True,
        ).start()
    finally:
        supervisor.close()


def _silence_celery() -> None:
    # Celery sets up its own logging unless this signal has a receiver.
    signals.setup_logging.connect(lambda **_: None, weak=False)
    # safe_say prints directly, which would break a log in JSON.
    celery_worker.safe_say = lambda *_, **__: None
    # Celery warns against running as root because of pickled messages, which this worker never accepts.
    warnings.simplefilter("ignore", SecurityWarning)


def _exit_promptly_on_shutdown(supervisor: Supervisor) -> None:
    """Exits as soon as the running jobs have stopped, skipping Celery's own shutdown, which takes seconds.

    That may lose broker messages, which is harmless: the service sends them again.
    """

    def wait_for_jobs_and_exit() -> None:
        supervisor.close()
        finish_tracing()
        os._exit(0)

    def on_shutdown(**_: object) -> None:
        supervisor.stop()
        threading.Thread(target=wait_for_jobs_and_exit).start()

    signals.worker_shutting_down.connect(on_shutdown, weak=False)


if __name__ == "__main__":
    exit_with_parent()
    settings = Settings.load()
    start_logging(settings.log_format)
    run_worker(settings)
