"""A training job: prepare the problem, fit, export and publish."""

from collections.abc import Sequence

import torch
from torch import nn

from netkiln.data.plans import plan
from netkiln.specs import TrainingSpec
from netkiln.v1.jobs_pb2 import Job, JobResult, Training
from netkiln.v1.models_pb2 import Manifest
from netkiln_workers.attempt import Attempt
from netkiln_workers.export import export
from netkiln_workers.problems import corpus, images, ratings, series, table, texts
from netkiln_workers.problems.problem import Order, Problem
from netkiln_workers.training.devices import choose_device
from netkiln_workers.training.ensembles import joined, new_members, train_members
from netkiln_workers.training.step import Member
from netkiln_workers.training.validation import held_out
from netkiln_workers.training.warm_start import WEIGHTS_FILE, Earlier, weights_file

PROBLEMS = {
    module.__name__.rpartition(".")[2]: module.prepare for module in (corpus, images, ratings, series, table, texts)
}


def train(attempt: Attempt, job: Job) -> None:
    # A later attempt keeps the first one's choices, so that its checkpoints fit.
    resolved = TrainingSpec.parse(job.resolved_spec) if job.HasField("resolved_spec") else None
    order, problem, members = set_up(attempt, job.training, TrainingSpec.parse(job.training.spec), resolved)
    spec, count = problem.spec, len(members)
    assert spec.network
    networks = f"{count} {spec.network.kind} networks" if count > 1 else f"One {spec.network.kind} network"
    summary = (
        f"Task {spec.task}: {problem.summary}. {networks} of {problem.manifest.parameters // count:,} weights, "
        f"{spec.epochs} epochs on {spec.device} in {spec.precision}."
    )
    attempt.patiently(lambda: attempt.lease.report(summary, problem.manifest.spec))
    validated = train_members(members, problem, attempt, order.device)
    attempt.publish(*finished(problem, members, validated, attempt, job.training.name), job.training.promote)


def set_up(
    attempt: Attempt, work: Training, spec: TrainingSpec, resolved: TrainingSpec | None = None
) -> tuple[Order, Problem, list[Member]]:
    earlier = Earlier.read(attempt, spec.start_from) if spec.start_from else None
    before = earlier and earlier.manifest
    kind, spec = plan(attempt.patiently(lambda: attempt.store.datasets.get(work.dataset)), spec, before)
    order = Order(attempt, work, choose_device(spec, kind), before)
    torch.manual_seed(spec.seed)
    problem = PROBLEMS[kind](order, resolved or spec)
    members, manifest = new_members(problem), problem.manifest
    manifest.task, manifest.parameters = spec.task, sum(weights.numel() for weights in joined(members).parameters())
    manifest.spec.CopyFrom(problem.spec.to_message())
    if earlier:
        attempt.report(earlier.load_into([one.module for one in members], problem.task.head, manifest))
    return order, problem, members


def finished(
    problem: Problem, members: Sequence[Member], validated: Sequence[Member], attempt: Attempt, name: str
) -> tuple[JobResult, Manifest, dict[str, bytes]]:
    """What to publish."""
    task, manifest, result = problem.task, problem.manifest, JobResult()
    if found := held_out(validated, task, attempt.beat):
        result = task.result(*(held_out(validated, task, attempt.beat) if task.calibrate(*found) else found))
    result.model, result.rows = name, sum(one.batches.validation_size for one in validated)
    manifest.metrics.update(result.metrics)
    manifest.per_class.extend(result.per_class)
    network = joined(members)
    files = export(problem.served(network) or nn.Sequential(network, task.head), problem.signature, manifest)
    files[WEIGHTS_FILE] = weights_file([one.module for one in members], task.head)
    return result, manifest, files | problem.files(network)
