"""The checks of `netkiln doctor`. Each returns a description of what it found, or raises an error."""

import secrets
from collections.abc import Callable, Iterator
from functools import cache
from io import BytesIO
from typing import NamedTuple

from sqlalchemy import func, select, text

from netkiln.errors import FailedPrecondition
from netkiln_core.store import workers
from netkiln_core.store.artifacts import Artifacts
from netkiln_core.store.broker import Broker
from netkiln_core.store.database import Database
from netkiln_core.store.tables import REVISION, jobs
from netkiln_core.system.logs import without_secrets
from netkiln_core.system.machine import find_gpus
from netkiln_core.system.processes import run_python
from netkiln_core.system.settings import Settings


class Finding(NamedTuple):
    check: str
    ok: bool
    detail: str


def check_all(settings: Settings) -> Iterator[Finding]:
    # Opened on first use, so that a bad URL is reported as a failed check.
    database = cache(lambda: Database(settings.database_url))
    yield _run_check(
        "database",
        lambda: _check_database(database()),
        remedy="Check NETKILN_DATABASE_URL and its server; `netkiln migrate` makes the tables.",
    )
    yield _run_check(
        "broker", lambda: _check_broker(settings), remedy="Check NETKILN_BROKER_URL, and that Redis is running."
    )
    yield _run_check(
        "artifacts",
        lambda: _check_artifacts(settings),
        remedy="Check NETKILN_ARTIFACTS_URL: its room, its permissions, and any AWS_* variables.",
    )
    yield _run_check(
        "workers", lambda: _check_workers(database()), remedy="If one is running, check that it has this same database."
    )
    yield _run_check(
        "gpu",
        lambda: _check_gpu(settings),
        remedy="See the driver with nvidia-smi, and install PyTorch's and onnxruntime's CUDA builds.",
    )


def _run_check(name: str, check: Callable[[], str], remedy: str) -> Finding:
    try:
        return Finding(name, ok=True, detail=check())
    except Exception as error:
        # SQLAlchemy keeps the driver's own error, which says more, as `orig`.
        root_error = getattr(error.__cause__, "orig", None) or getattr(error, "orig", error)
        cause = str(root_error).partition("\n")[0].rstrip(".")
        return Finding(name, ok=False, detail=without_secrets(f"{cause}. {remedy}"))


def _unhealthy(message: str) -> FailedPrecondition:
    return FailedPrecondition("UNHEALTHY", message)


def _check_database(database: Database) -> str:
    with database.read() as connection:
        revision = connection.execute(text("SELECT version_num FROM alembic_version")).scalar_one()
        if revision != REVISION:
            raise _unhealthy(f"Its tables are at revision {revision}, and this netkiln needs {REVISION}")
        return f"{connection.dialect.name}, at revision {revision}."


def _check_broker(settings: Settings) -> str:
    with Broker(settings.broker_url).app.connection_for_write() as connection:
        connection.ensure_connection(max_retries=0)
        return f"{connection.transport.driver_name} answers."


def _check_artifacts(settings: Settings) -> str:
    artifacts = Artifacts(settings.artifacts_url)
    path = f"doctor-{secrets.token_hex(4)}"
    artifacts.put(path, BytesIO(b"."))
    artifacts.read(path)
    artifacts.delete(path)
    return f"{artifacts.place('')} can be written and read."


def _check_workers(database: Database) -> str:
    with database.read() as connection:
        live_workers = workers.alive(connection)
        query = select(jobs.c.queue, func.count().label("jobs")).filter_by(state="QUEUED").group_by(jobs.c.queue)
        jobs_by_queue = {row.queue: row.jobs for row in connection.execute(query)}
    # "any" is the queue of a job with default settings, which needs a worker even while no job is queued.
    for queue in [*jobs_by_queue, "any"]:
        if problem := workers.route(queue, live_workers).waiting_because:
            raise _unhealthy(problem)
    gpus = sum(workers.gpu_count(worker) for worker in live_workers)
    queued = sum(jobs_by_queue.values())
    return f"{len(live_workers)} alive, with {gpus} GPUs; {queued:,} jobs are queued."


def _check_gpu(settings: Settings) -> str:
    gpus = find_gpus()
    needs_gpu = settings.serving_device == "cuda" or "gpu" in settings.queues
    if not gpus and not needs_gpu:
        return "None on this machine, so it uses the CPU."
    probes = {
        "PyTorch": "import torch; torch.zeros(1).cuda()",
        "onnxruntime": "from netkiln_core.runtime.sessions import has_cuda; assert has_cuda()",
    }
    working_libraries = [library for library, code in probes.items() if gpus and run_python(code)]
    if not working_libraries:
        raise _unhealthy(f"This machine has {len(gpus)} GPUs, and netkiln can use none")
    return f"{len(gpus)}, for {' and '.join(working_libraries)}."
