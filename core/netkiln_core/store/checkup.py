"""What `netkiln doctor` looks at. Each check returns what it found, or raises with what is wrong."""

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
    database = cache(lambda: Database(settings.database_url))
    checks: dict[str, tuple[Callable[[], str], str]] = {
        "database": (
            lambda: _database(database()),
            "Check NETKILN_DATABASE_URL and its server; `netkiln migrate` makes the tables.",
        ),
        "broker": (lambda: _broker(settings), "Check NETKILN_BROKER_URL, and that Redis is running."),
        "artifacts": (
            lambda: _artifacts(settings),
            "Check NETKILN_ARTIFACTS_URL: its room, its permissions, and any AWS_* variables.",
        ),
        "workers": (lambda: _workers(database()), "If one is running, check that it has this same database."),
        "gpu": (
            lambda: _gpu(settings),
            "See the driver with nvidia-smi, and install PyTorch's and onnxruntime's CUDA builds.",
        ),
    }
    for name, (check, remedy) in checks.items():
        try:
            yield Finding(name, True, check())
        except Exception as error:
            cause = str(getattr(error.__cause__, "orig", None) or getattr(error, "orig", error)).partition("\n")[0]
            yield Finding(name, False, without_secrets(f"{cause.rstrip('.')}. {remedy}"))


def _wrong(message: str) -> FailedPrecondition:
    return FailedPrecondition("UNHEALTHY", message)


def _database(database: Database) -> str:
    with database.read() as connection:
        if (found := connection.execute(text("SELECT version_num FROM alembic_version")).scalar_one()) != REVISION:
            raise _wrong(f"Its tables are at revision {found}, and this netkiln needs {REVISION}")
        return f"{connection.dialect.name}, at revision {found}."


def _broker(settings: Settings) -> str:
    with Broker(settings.broker_url).app.connection_for_write() as connection:
        connection.ensure_connection(max_retries=0)
        return f"{connection.transport.driver_name} answers."


def _artifacts(settings: Settings) -> str:
    artifacts, path = Artifacts(settings.artifacts_url), f"doctor-{secrets.token_hex(4)}"
    artifacts.put(path, BytesIO(b"."))
    artifacts.read(path)
    artifacts.delete(path)
    return f"{artifacts.place('')} can be written and read."


def _workers(database: Database) -> str:
    with database.read() as connection:
        live = workers.alive(connection)
        waiting = connection.execute(
            select(jobs.c.queue, func.count()).filter_by(state="QUEUED").group_by(jobs.c.queue)
        ).all()
    for queue in [*(queue for queue, _ in waiting), "any"]:
        if problem := workers.route(queue, live)[1]:
            raise _wrong(problem)
    queued = sum(count for _, count in waiting)
    return f"{len(live)} alive, with {sum(map(workers.gpu_count, live))} GPUs; {queued:,} jobs are queued."


def _gpu(settings: Settings) -> str:
    if not (gpus := find_gpus()) and settings.serving_device != "cuda" and "gpu" not in settings.queues:
        return "None on this machine, so it uses the CPU."
    users = {
        "PyTorch": "import torch; torch.zeros(1).cuda()",
        "onnxruntime": "from netkiln_core.runtime.sessions import has_cuda; assert has_cuda()",
    }
    if not (able := [name for name, code in users.items() if gpus and run_python(code)]):
        raise _wrong(f"This machine has {len(gpus)} GPUs, and netkiln can use none")
    return f"{len(gpus)}, for {' and '.join(able)}."
