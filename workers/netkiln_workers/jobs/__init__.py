"""One function for each kind of job, under the name of its field in `Job.work`."""

from collections.abc import Callable

from netkiln.v1.jobs_pb2 import Job
from netkiln_workers.attempt import Attempt
from netkiln_workers.jobs.batch.job import predict_batch
from netkiln_workers.jobs.evaluation import evaluate
from netkiln_workers.jobs.quantisation import quantise
from netkiln_workers.jobs.sweep import run_sweep
from netkiln_workers.jobs.training import train

RUNNERS: dict[str, Callable[[Attempt, Job], None]] = {
    "training": train,
    "evaluation": evaluate,
    "quantisation": quantise,
    "sweep": run_sweep,
    "batch": predict_batch,
}
