"""A training job: prepare the problem, fit, export and publish."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import nn

from netkiln.protocol.version_files import GRAPH_FILE, WEIGHTS_FILE
from netkiln.specs import TrainingSpec
from netkiln.v1.jobs_pb2 import Job, JobResult, Training
from netkiln_core.planning.plans import plan
from netkiln_core.planning.unused_columns import unused_column_warnings
from netkiln_workers.attempt import Attempt
from netkiln_workers.recipes.registry import RECIPES
from netkiln_workers.training.devices import Device, choose_device, join_ranks
from netkiln_workers.training.ensembles import averaged, new_members, train_members, training_groups
from netkiln_workers.training.export import export
from netkiln_workers.training.problem import Problem, TrainingContext
from netkiln_workers.training.step import Member
from netkiln_workers.training.tuning import autotune
from netkiln_workers.training.validation import validation_outputs
from netkiln_workers.training.warm_start import WarmStart, weights_file

# The keys in which the trials of a sweep may differ and still be trained as one stack.
_STACKABLE_KEYS = {"seed", "learning_rate", "weight_decay"}


class SetUp(NamedTuple):
    problem: Problem
    members: list[Member]
    device: Device


def train(attempt: Attempt, job: Job) -> None:
    work = job.training
    problem, members, device = set_up(attempt, job, work, [TrainingSpec.parse(work.spec)])
    if not any(member.batches.validation_size for member in members):
        attempt.warn(
            "NO_VALIDATION",
            "No row is held out for validation, so nothing shows how good the model is. Evaluate it on other data, "
            "or set validation_fraction.",
        )
    validated = train_members(members, problem, attempt, device)
    if not attempt.rank:
        result = validate(problem, validated, attempt)
        result.model = work.name
        attempt.publish(result, problem.manifest, version_files(problem, members, validated, result), work.promote)


def set_up(attempt: Attempt, job: Job, work: Training, specs: Sequence[TrainingSpec], share: float = 1) -> SetUp:
    """Several `specs` are a sweep's trials, which differ only in stackable keys. They get `share` of the epochs."""
    warm_start = WarmStart.read(attempt, work.spec.start_from) if work.spec.start_from else None
    earlier = warm_start.manifest if warm_start else None
    data = attempt.data(work)
    asked = specs[0]
    # The job's own seed makes the split, so that all of a sweep's trials share it.
    kind, planned = plan(data.dataset, asked.replace(seed=work.spec.seed), earlier, work.split)
    recipe = RECIPES[kind.name]
    device = choose_device(planned, recipe.gains_from_bf16)
    # A later attempt keeps the first one's choices, so that its checkpoints fit.
    resolved = TrainingSpec.parse(job.resolved_spec) if job.HasField("resolved_spec") else None

    torch.manual_seed(planned.seed)
    with kind.naming_guess(asked, planned.task):
        problem = recipe.prepare(TrainingContext(attempt, data, device, earlier), resolved or planned)
    kind.mark(problem.manifest)
    attempt.warn_of(unused_column_warnings(kind, data.dataset, asked, problem.spec, problem.manifest))
    if not resolved:
        problem.spec = problem.spec.replace(epochs=max(1, round(share * (problem.spec.epochs or 0))))

    members = []
    for spec in specs:
        trial = problem.spec.replace(**spec.model_dump(include=_STACKABLE_KEYS, exclude_none=True))
        members += new_members(problem, trial)
    problem.manifest.parameters = _parameter_count(averaged(members)) // len(specs)
    if warm_start:
        attempt.report(warm_start.load_into([member.module for member in members], problem.task.head, problem))

    choices = _how_to_step(attempt, SetUp(problem, members, device), planned, resolved)
    problem.spec = problem.spec.replace(**choices)
    members = [member._replace(spec=member.spec.replace(**choices)) for member in members]
    if not attempt.rank:
        attempt.with_retries(lambda: attempt.lease.report(_summary(problem, members), problem.spec.to_message()))
    join_ranks(attempt.rank, attempt.ranks, attempt.rendezvous_path, device)
    return SetUp(problem, members, device)


def _how_to_step(
    attempt: Attempt, setup: SetUp, planned: TrainingSpec, resolved: TrainingSpec | None
) -> dict[str, Any]:
    """The spec keys that only change how fast a step is. They are timed, unless an earlier attempt chose them."""
    problem, members, device = setup
    replays_graph = device.is_gpu and attempt.ranks == 1 and planned.step != "plain"
    step = {"step": "graph" if replays_graph else "plain"}
    if resolved and resolved.device == device.torch.type:
        return step | resolved.model_dump(include={"layout", "precision", "threads"})
    first_group = training_groups(members, problem.spec)[0]
    return step | autotune(problem, first_group, planned, device, attempt)


def _parameter_count(module: nn.Module) -> int:
    return sum(weights.numel() for weights in module.parameters())


def _summary(problem: Problem, members: Sequence[Member]) -> str:
    spec = problem.spec
    assert spec.network
    name = spec.network.kind
    networks = f"{len(members)} {name} networks" if len(members) > 1 else f"One {name} network"
    where = f"{spec.devices} times {spec.device}" if (spec.devices or 1) > 1 else spec.device
    how = "each step a CUDA graph" if spec.step == "graph" else "with plain steps"
    return (
        f"Task {spec.task}: {problem.summary}. {networks} of {_parameter_count(members[0].module):,} weights, "
        f"{spec.epochs} epochs on {where} in {spec.precision}, {how}."
    )


def validate(problem: Problem, validated: Sequence[Member], attempt: Attempt) -> JobResult:
    """Calibrates the task's head to these networks, and scores them on their validation rows."""
    task = problem.task
    result = JobResult()
    if outputs_and_targets := validation_outputs(validated, task, attempt.beat):
        if task.calibrate(*outputs_and_targets):
            outputs_and_targets = validation_outputs(validated, task, attempt.beat)
        result = task.result(*outputs_and_targets)
    result.rows = sum(member.batches.validation_size for member in validated)
    return result


def version_files(
    problem: Problem, members: Sequence[Member], validated: Sequence[Member], result: JobResult
) -> dict[str, bytes]:
    """Exports the version, and completes its manifest."""
    manifest, head = problem.manifest, problem.task.head
    manifest.task = problem.spec.task or ""
    manifest.spec.CopyFrom(members[0].spec.to_message())
    manifest.metrics.update(result.metrics)
    manifest.per_class.extend(result.per_class)
    files = problem.validation_files(validated)  # Before the export, which moves the networks to the CPU.
    network = averaged(members)
    served = problem.served(network) or nn.Sequential(network, head)
    class_notes = {"classes": manifest.classes[:]} if manifest.classes else {}
    exported = export(served, problem.signature, {**class_notes, **problem.graph_notes})
    files[GRAPH_FILE] = exported.graph
    if exported.embedding_size:
        manifest.embedding_size = exported.embedding_size
    files[WEIGHTS_FILE] = weights_file([member.module for member in members], head)
    return files | problem.files(network)
