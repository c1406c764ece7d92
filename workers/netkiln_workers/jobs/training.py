"""A training job: load, choose what the spec leaves open, fit, export and publish."""

from collections import OrderedDict

import torch
from torch import nn

from netkiln.data.splits import TRAINING
from netkiln.specs import TrainingSpec
from netkiln.v1.jobs_pb2 import Job, JobResult
from netkiln.v1.models_pb2 import Manifest
from netkiln_workers.attempt import Attempt
from netkiln_workers.export import export
from netkiln_workers.networks import build_network
from netkiln_workers.tasks import TASKS
from netkiln_workers.training.batches import Batches, split_rows
from netkiln_workers.training.defaults import resolve
from netkiln_workers.training.devices import check_memory, choose_device
from netkiln_workers.training.images import Standardise, load_images, warp
from netkiln_workers.training.loop import fit
from netkiln_workers.training.step import Trainer


def train(attempt: Attempt, job: Job) -> None:
    work = job.training
    selection = attempt.select(work, TRAINING)
    asked = TrainingSpec.parse(work.spec)
    device = choose_device(asked)
    shape = selection.image_shape(asked.image_shape)
    # A later attempt keeps the first one's choices, even on another device, so that its checkpoints still fit.
    spec = TrainingSpec.parse(job.resolved_spec) if job.HasField("resolved_spec") else asked
    spec = resolve(spec, selection.part.rows, shape, len(selection.classes), device)
    assert spec.task and spec.network and spec.batch_size and spec.validation_fraction is not None
    check_memory(spec, selection, shape, device)

    images, labels, format = load_images(attempt, selection, shape)
    training_rows, validation_rows = split_rows(labels.codes, spec.validation_fraction, spec.seed)
    torch.manual_seed(spec.seed)
    task = TASKS[spec.task](spec, len(labels.classes))
    network = build_network(spec.network, shape, task.outputs)
    module = nn.Sequential(OrderedDict(stem=Standardise(images, training_rows), network=network))
    parameters = sum(weights.numel() for weights in module.parameters())
    summary = (
        f"Task {spec.task}: {len(labels.classes):,} classes, {len(training_rows):,} training and "
        f"{len(validation_rows):,} validation rows from {selection}. {spec.network.kind.upper()} of {parameters:,} "
        f"weights, {spec.epochs} epochs on {spec.device} in {spec.precision}."
    )
    attempt.patiently(lambda: attempt.lease.report(summary, spec.to_message()))

    batches = Batches(images, labels.codes, training_rows, validation_rows, spec, device.torch)
    metrics = fit(Trainer(module, task, batches, warp(spec.augmentation, shape, device.torch), spec, device), attempt)

    manifest = Manifest(task=spec.task, classes=labels.classes, image=format, spec=spec.to_message())
    manifest.metrics.update(metrics)
    manifest.parameters = parameters
    result = JobResult(model=work.name, rows=len(validation_rows), metrics=metrics)
    attempt.publish(result, manifest, export(module, task, images, manifest), work.promote)
