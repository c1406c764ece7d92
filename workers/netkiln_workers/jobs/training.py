"""A training job: prepare the problem, fit, export and publish."""

import torch
from torch import nn

from netkiln.data.plans import plan
from netkiln.specs import TrainingSpec
from netkiln.v1.jobs_pb2 import Job, JobResult
from netkiln_workers.attempt import Attempt
from netkiln_workers.export import export
from netkiln_workers.problems import corpus, images, series, texts
from netkiln_workers.training.devices import choose_device
from netkiln_workers.training.loop import fit
from netkiln_workers.training.step import Trainer

PROBLEMS = {"images": images.prepare, "corpus": corpus.prepare, "texts": texts.prepare, "series": series.prepare}


def train(attempt: Attempt, job: Job) -> None:
    work = job.training
    kind, spec = plan(
        attempt.patiently(lambda: attempt.store.datasets.get(work.dataset)), TrainingSpec.parse(work.spec)
    )
    device = choose_device(spec, kind)
    if job.HasField("resolved_spec"):  # A later attempt keeps the first one's choices, so that its checkpoints fit.
        spec = TrainingSpec.parse(job.resolved_spec)
    torch.manual_seed(spec.seed)
    problem = PROBLEMS[kind](attempt, work, spec, device)
    spec, manifest = problem.spec, problem.manifest
    assert spec.task and spec.network
    manifest.task, manifest.parameters = spec.task, sum(weights.numel() for weights in problem.module.parameters())
    manifest.spec.CopyFrom(spec.to_message())
    summary = (
        f"Task {spec.task}: {problem.summary}. {spec.network.kind.upper()} of {manifest.parameters:,} weights, "
        f"{spec.epochs} epochs on {spec.device} in {spec.precision}."
    )
    attempt.patiently(lambda: attempt.lease.report(summary, manifest.spec))

    trainer = Trainer(problem.module, problem.task, problem.batches, spec, device)
    fit(trainer, attempt)
    problem.finish()
    manifest.metrics.update(trainer.validate(attempt.beat, calibrate=True))

    served = problem.served or nn.Sequential(problem.module, problem.task.head)
    files = {**export(served, problem.signature, manifest), **problem.files}
    result = JobResult(model=work.name, rows=problem.batches.validation_size, metrics=manifest.metrics)
    attempt.publish(result, manifest, files, work.promote)
