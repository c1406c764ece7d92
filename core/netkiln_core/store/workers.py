"""Which workers are alive, and which of them could run a job.

A job's `queue` column says what it needs: "cpu", "gpu", or "any" for a GPU if there is one. A job that runs on several
devices has their number appended, as in "gpu:2". The broker has only the two queues in QUEUES.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection

from netkiln.v1.jobs_pb2 import CreateJobRequest
from netkiln_core.store.database import now
from netkiln_core.store.tables import workers

QUEUES = ("cpu", "gpu")
_FORGET_AFTER_S = 3600


class Routing(NamedTuple):
    broker_queue: str
    waiting_because: str = ""
    """Why no live worker will take the job, or empty if one will."""


def queue_of(request: CreateJobRequest) -> str:
    if request.WhichOneof("work") not in ("training", "sweep"):
        return "cpu"
    training = request.training if request.HasField("training") else request.sweep.training
    spec = training.spec
    queue = {"cuda": "gpu", "cpu": "cpu"}.get(spec.device, "any")
    return f"{queue}:{spec.devices}" if spec.devices > 1 else queue


def devices_needed(queue: str) -> int:
    return int(queue.partition(":")[2] or 1)


def record_heartbeat(connection: Connection, name: str, alive_s: float, **columns: Any) -> None:
    """Records that a worker counts as alive for the next `alive_s` seconds. With 0, removes the worker."""
    time = now(connection)
    is_long_gone = workers.c.due < time - _FORGET_AFTER_S
    connection.execute(workers.delete().where((workers.c.name == name) | is_long_gone))
    if alive_s:
        connection.execute(workers.insert().values(name=name, due=time + alive_s, **columns))


def alive(connection: Connection) -> Sequence[Any]:
    return connection.execute(workers.select().where(workers.c.due > now(connection))).all()


def gpu_count(worker: Any) -> int:
    return len(worker.devices.split(",")) if worker.devices else 0


def route(queue: str, live_workers: Sequence[Any]) -> Routing:
    """Chooses the broker's queue for a job, given the job's own `queue` column."""
    device = queue.partition(":")[0]
    needed = devices_needed(queue)
    has_gpu_worker = any("gpu" in worker.queues and gpu_count(worker) >= needed for worker in live_workers)
    if device != "cpu" and has_gpu_worker:
        return Routing("gpu")
    if device == "gpu":
        gpus = f"{needed} GPUs" if needed > 1 else "a GPU"
        return Routing("gpu", f"No live worker has {gpus}. Start one, or cancel the job and leave device at auto.")
    if any("cpu" in worker.queues for worker in live_workers):
        return Routing("cpu")
    return Routing("cpu", "No live worker takes CPU jobs. Start one with `netkiln worker`.")
