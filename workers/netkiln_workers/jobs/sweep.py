"""A sweep. Its trials train in parts, in rounds: short runs of all, and then full runs of the best third."""

import math
from collections.abc import Iterable, Sequence
from io import BytesIO

import torch

from netkiln.errors import FailedPrecondition, NetkilnError
from netkiln.specs import TrainingSpec
from netkiln.v1.jobs_pb2 import CreateJobRequest, Job, JobResult, Sweep, Trial
from netkiln.v1.models_pb2 import Manifest
from netkiln_core.planning.sweeps import Candidate, candidates_of, likeness
from netkiln_core.scoring.ranking import validation_loss
from netkiln_core.store import workers
from netkiln_core.store.history import job_folder
from netkiln_workers.attempt import Attempt
from netkiln_workers.jobs.training import set_up, validate, version_files
from netkiln_workers.training.ensembles import train_members
from netkiln_workers.training.loop import fit
from netkiln_workers.training.stacking import can_stack
from netkiln_workers.training.step import Trainer

MAX_STACK = 32
# A trial's own fault. Any other failure is the whole sweep's.
_TRIAL_FAULTS = ("DIVERGED", "NETWORK_TOO_LARGE", "OUT_OF_MEMORY")
_MANIFEST = "manifest.pb"


def run_sweep(attempt: Attempt, job: Job) -> None:
    candidates = candidates_of(job.sweep)
    if job.parent:
        return attempt.succeed(_run_trials(attempt, job, candidates))
    parts = attempt.with_retries(lambda: attempt.store.jobs.parts(job.id))
    latest = {trial.number: trial for part in parts for trial in part.result.trials}
    board = _leaderboard(latest.values(), candidates)
    if parts and board[0].error:
        raise FailedPrecondition("ALL_TRIALS_FAILED", f"Every trial failed. The first: {board[0].error}")
    if not (shares := [one for one in _shares(job.sweep, len(candidates)) if not parts or one > parts[-1].sweep.share]):
        return _publish(attempt, job, parts, board)
    last = [trial.number for trial in board if parts and trial.share == parts[-1].sweep.share]
    numbers = (
        [n for n in last[: math.ceil(len(last) / 3)] if not latest[n].error] if parts else range(1, len(candidates) + 1)
    )
    groups = _groups(attempt, candidates, numbers)
    requests = [CreateJobRequest(sweep=job.sweep) for _ in groups]
    for request, group in zip(requests, groups, strict=True):
        request.sweep.numbers[:], request.sweep.share = group, shares[0]
    message = f"Training {len(numbers):,} trials for {shares[0]:.0%} of their epochs, in {len(groups):,} parts."
    return attempt.with_retries(lambda: attempt.lease.hand_over(requests, message))


def _shares(work: Sweep, trials: int) -> list[float]:
    """A short run has a whole schedule of its own, which says more about a trial than the start of a long one."""
    if work.no_pruning or trials < 6 or any(axis.key in ("epochs", "effort") for axis in work.axes):
        return [1]
    return [1 / 9, 1 / 3, 1] if trials >= 27 else [1 / 4, 1]


def _leaderboard(trials: Iterable[Trial], candidates: Sequence[Candidate]) -> list[Trial]:
    """Best first: the trials that trained for longest, by their validation loss. Failed trials come last."""
    first_weights = candidates[0].spec.class_weights
    same_weights = all(candidate.spec.class_weights == first_weights for candidate in candidates)

    def rank(trial: Trial) -> tuple[bool, float, float, int]:
        loss = math.inf if trial.error else validation_loss(trial.metrics, weighted=same_weights)
        return bool(trial.error), -trial.share, loss, trial.number

    return sorted(trials, key=rank)


def _groups(attempt: Attempt, candidates: Sequence[Candidate], numbers: Sequence[int]) -> list[list[int]]:
    """Trials that can be stacked are, as far as that leaves work for every worker."""
    alike: dict[object, list[int]] = {}
    for number in numbers:
        spec = candidates[number - 1].spec
        alike.setdefault(likeness(spec) if _stacks(spec) else number, []).append(number)

    def slots() -> int:
        with attempt.store.database.read() as connection:
            return sum(worker.slots for worker in workers.alive(connection))

    size = min(MAX_STACK, math.ceil(len(numbers) / max(1, attempt.with_retries(slots))))
    return [group[start : start + size] for group in alike.values() for start in range(0, len(group), size)]


def _stacks(spec: TrainingSpec) -> bool:
    stops_early = spec.patience or (spec.patience is None and getattr(spec.network, "bins", 0))
    return can_stack(spec) and not (spec.ensemble or stops_early or spec.start_from)


def _run_trials(attempt: Attempt, job: Job, candidates: Sequence[Candidate]) -> JobResult:
    work, result = job.sweep, JobResult()
    for number in work.numbers:
        result.trials.add(number=number, share=work.share, job=job.id).settings.update(candidates[number - 1].settings)
    try:
        _train(attempt, job, candidates, result)
    except NetkilnError as error:
        if error.reason not in _TRIAL_FAULTS:
            raise
        for trial in result.trials:
            trial.error = error.message
    return result


def _train(attempt: Attempt, job: Job, candidates: Sequence[Candidate], result: JobResult) -> None:
    """In the last round, the part's best trial is exported to the part's folder."""
    specs = [candidates[number - 1].spec for number in job.sweep.numbers]
    problem, members, device = set_up(attempt, job, job.sweep.training, specs, job.sweep.share)
    if not members[0].batches.validation_size:
        raise FailedPrecondition("NO_VALIDATION", "A sweep needs validation rows. Raise validation_fraction.")
    if len(specs) > 1:
        torch.manual_seed(problem.spec.seed)
        fit(Trainer(members, problem.task, device), attempt, validate=False)
        runs = [([member], [member]) for member in members]
    else:
        runs = [(members, train_members(members, problem, attempt, device))]
    for trial, (_, validated) in zip(result.trials, runs, strict=True):
        trial.epochs, metrics = problem.spec.epochs or 0, validate(problem, validated, attempt).metrics
        if all(map(math.isfinite, metrics.values())):
            trial.metrics.update(metrics)
        else:
            trial.error = "Training diverged: the outputs are not finite."
    best = _leaderboard(result.trials, candidates)[0]
    own, validated = runs[list(job.sweep.numbers).index(best.number)]
    if job.sweep.share == 1 and not best.error:
        result.MergeFrom(validate(problem, validated, attempt))
        files = version_files(problem, own, validated, result) | {_MANIFEST: problem.manifest.SerializeToString()}
        for name, content in files.items():
            attempt.store.artifacts.put(f"{job_folder(job.id)}/version/{name}", BytesIO(content))


def _publish(attempt: Attempt, job: Job, parts: Sequence[Job], board: Sequence[Trial]) -> None:
    if board[0].share < 1:
        cause = next(trial.error for trial in board if trial.share == 1)
        raise FailedPrecondition("ALL_TRIALS_FAILED", f"Every trial of the last round failed. The first: {cause}")
    folder, artifacts, work = f"{job_folder(board[0].job)}/version", attempt.store.artifacts, job.sweep.training
    files = {name: artifacts.read(f"{folder}/{name}") for name in artifacts.names(folder)}
    manifest, result = Manifest.FromString(files.pop(_MANIFEST)), JobResult(model=work.name, trials=board)
    best = next(part.result for part in parts if part.id == board[0].job)
    result.MergeFrom(JobResult(rows=best.rows, metrics=best.metrics, per_class=best.per_class))
    attempt.warn_of(best.warnings)
    attempt.with_retries(lambda: attempt.lease.report(f"Trial {board[0].number} did best.", manifest.spec))
    attempt.publish(result, manifest, files, work.promote)
