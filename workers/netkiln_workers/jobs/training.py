"""A training job: prepare the problem, fit, export and publish."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import nn

from netkiln.protocol.version_files import WEIGHTS_FILE
from netkiln.specs import TrainingSpec
from netkiln.v1.jobs_pb2 import Job, JobResult, Training
from netkiln_core.planning.plans import plan
from netkiln_core.planning.unused_columns import unused_column_warnings
from netkiln_workers.attempt import Attempt
from netkiln_workers.recipes import ratings, table, text
from netkiln_workers.recipes.forecast import recipe as forecast
from netkiln_workers.recipes.images import recipe as images
from netkiln_workers.recipes.images.mistakes import mistakes_file
from netkiln_workers.recipes.language import recipe as language
from netkiln_workers.recipes.sequences import recipe as sequences
from netkiln_workers.training.devices import Device, choose_device, join_ranks
from netkiln_workers.training.ensembles import averaged, new_members, train_members, training_groups
from netkiln_workers.training.export import export
from netkiln_workers.training.problem import Problem, TrainingContext
from netkiln_workers.training.step import Member
from netkiln_workers.training.tuning import autotune
from netkiln_workers.training.validation import validation_outputs
from netkiln_workers.training.warm_start import WarmStart, weights_file

PROBLEMS = {
    "language": language.prepare,
    "images": images.prepare,
    "ratings": ratings.prepare,
    "sequences": sequences.prepare,
    "forecast": forecast.prepare,
    "table": table.prepare,
    "text": text.prepare,
}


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
    """Several `specs` are a sweep's, which differ only in what a stack allows. They train for `share` of the epochs."""
    earlier = WarmStart.read(attempt, work.spec.start_from) if work.spec.start_from else None
    before = earlier and earlier.manifest
    data = attempt.data(work)
    # All of a sweep's trials share one split.
    kind, asked = plan(data.dataset, specs[0].but(seed=work.spec.seed), before, work.split)
    # A later attempt keeps the first one's choices, so that its checkpoints fit.
    resolved = TrainingSpec.parse(job.resolved_spec) if job.HasField("resolved_spec") else None
    device = choose_device(asked, kind.name)
    torch.manual_seed(asked.seed)
    with kind.naming_guess(specs[0], asked.task):
        problem = PROBLEMS[kind.name](TrainingContext(attempt, data, device, before), resolved or asked)
    kind.mark(problem.manifest)
    attempt.warn_of(unused_column_warnings(kind, data.dataset, specs[0], problem.spec, problem.manifest))
    if not resolved:
        problem.spec = problem.spec.but(epochs=max(1, round(share * (problem.spec.epochs or 0))))

    trials = [
        problem.spec.but(**one.model_dump(include={"seed", "learning_rate", "weight_decay"}, exclude_none=True))
        for one in specs
    ]
    members, manifest = [member for trial in trials for member in new_members(problem, trial)], problem.manifest
    manifest.parameters = sum(weights.numel() for weights in averaged(members).parameters()) // len(specs)
    if earlier:
        attempt.report(earlier.load_into([one.module for one in members], problem.task.head, problem))
    choices = {"step": "graph" if device.is_gpu and attempt.ranks == 1 and asked.step != "plain" else "plain"}
    if resolved and resolved.device == device.torch.type:
        choices |= resolved.model_dump(include={"layout", "precision", "threads"})
    else:
        choices |= autotune(problem, training_groups(members, problem.spec)[0], asked, device, attempt)
    problem.spec = problem.spec.but(**choices)
    members = [one._replace(spec=one.spec.but(**choices)) for one in members]
    if not attempt.rank:
        attempt.with_retries(lambda: attempt.lease.report(_summary(problem, members), problem.spec.to_message()))
    join_ranks(attempt.rank, attempt.ranks, attempt.rendezvous_path, device)
    return SetUp(problem, members, device)


def _summary(problem: Problem, members: Sequence[Member]) -> str:
    spec, count = problem.spec, len(members)
    assert spec.network
    networks = f"{count} {spec.network.kind} networks" if count > 1 else f"One {spec.network.kind} network"
    weights = sum(one.numel() for one in members[0].module.parameters())
    where = f"{spec.devices} times {spec.device}" if (spec.devices or 1) > 1 else spec.device
    how = "each step a CUDA graph" if spec.step == "graph" else "with plain steps"
    return (
        f"Task {spec.task}: {problem.summary}. {networks} of {weights:,} weights, "
        f"{spec.epochs} epochs on {where} in {spec.precision}, {how}."
    )


def validate(problem: Problem, validated: Sequence[Member], attempt: Attempt) -> JobResult:
    """It also calibrates the task's head to these networks."""
    task, result = problem.task, JobResult()
    if found := validation_outputs(validated, task, attempt.beat):
        result = task.result(*(validation_outputs(validated, task, attempt.beat) if task.calibrate(*found) else found))
    result.rows = sum(one.batches.validation_size for one in validated)
    return result


def version_files(
    problem: Problem, members: Sequence[Member], validated: Sequence[Member], result: JobResult
) -> dict[str, bytes]:
    """It also completes the manifest."""
    head, manifest, network = problem.task.head, problem.manifest, averaged(members)
    manifest.task = problem.spec.task or ""
    manifest.spec.CopyFrom(members[0].spec.to_message())
    manifest.metrics.update(result.metrics)
    manifest.per_class.extend(result.per_class)
    files = mistakes_file(validated, problem.task, manifest)  # Before the export moves the networks to the CPU.
    files |= export(problem.served(network) or nn.Sequential(network, head), problem.signature, manifest)
    files[WEIGHTS_FILE] = weights_file([one.module for one in members], head)
    return files | problem.files(network)
