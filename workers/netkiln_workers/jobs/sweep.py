"""A hyperparameter sweep, pruned by successive halving: short runs of all trials, then longer runs of the best third.

The sweep's own job trains nothing. It hands each round's trials to child jobs, called parts, and is run again when
they have all ended. After the last round it publishes the best trial's model.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from io import BytesIO
from typing import NamedTuple

import torch

from netkiln.errors import FailedPrecondition, NetkilnError
from netkiln.specs import TrainingSpec
from netkiln.v1.jobs_pb2 import CreateJobRequest, Job, JobResult, Sweep, Trial
from netkiln.v1.models_pb2 import Manifest
from netkiln_core.planning.sweeps import Candidate, candidates_of, stacking_key
from netkiln_core.scoring.ranking import validation_loss
from netkiln_core.store import workers
from netkiln_core.store.artifacts import Artifacts
from netkiln_core.store.formats import FORMAT, upgrade
from netkiln_core.store.history import job_folder
from netkiln_workers.attempt import Attempt
from netkiln_workers.jobs.training import set_up, validate, version_files
from netkiln_workers.training.ensembles import train_members
from netkiln_workers.training.loop import fit
from netkiln_workers.training.stacking import can_stack
from netkiln_workers.training.step import Member, Trainer

MAX_STACK = 32
# These errors come from a trial's own settings, and fail only that trial. Any other fails the whole sweep.
_TRIAL_ERRORS = ("DIVERGED", "NETWORK_TOO_LARGE", "OUT_OF_MEMORY")
_MANIFEST_FILE = "manifest.pb"


class _TrainedTrial(NamedTuple):
    members: Sequence[Member]
    to_validate: Sequence[Member]


def run_sweep(attempt: Attempt, job: Job) -> None:
    candidates = candidates_of(job.sweep)
    if job.parent:
        attempt.succeed(_run_part(attempt, job, candidates))
    else:
        _coordinate(attempt, job, candidates)


def _coordinate(attempt: Attempt, job: Job, candidates: Sequence[Candidate]) -> None:
    """Starts the next round or, after the last one, publishes."""
    shares = _epoch_shares(job.sweep, len(candidates))
    parts = attempt.with_retries(lambda: attempt.store.jobs.parts(job.id))
    if not parts:
        _start_round(attempt, job, candidates, range(1, len(candidates) + 1), shares[0])
        return

    # A trial's result from a later round replaces that from an earlier one.
    latest = {trial.number: trial for part in parts for trial in part.result.trials}
    leaderboard = _leaderboard(latest.values(), candidates)
    if leaderboard[0].error:
        raise FailedPrecondition("ALL_TRIALS_FAILED", f"Every trial failed. The first: {leaderboard[0].error}")
    last_share = parts[-1].sweep.share
    later_shares = [share for share in shares if share > last_share]
    if not later_shares:
        _publish(attempt, job, parts, leaderboard)
        return

    last_round = [trial for trial in leaderboard if trial.share == last_share]
    best_third = last_round[: math.ceil(len(last_round) / 3)]
    _start_round(attempt, job, candidates, [trial.number for trial in best_third if not trial.error], later_shares[0])


def _epoch_shares(sweep: Sweep, trials: int) -> list[float]:
    """The share of its epochs that a trial gets in each round.

    Each round trains from the start, with a whole learning-rate schedule. Such a short run says more about a trial than
    the beginning of a long one does.
    """
    varies_length = any(axis.key in ("epochs", "effort") for axis in sweep.axes)
    if sweep.no_pruning or trials < 6 or varies_length:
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


def _start_round(
    attempt: Attempt, job: Job, candidates: Sequence[Candidate], numbers: Sequence[int], share: float
) -> None:
    """Hands the trials with these `numbers`, which count from 1, to parts that train them for `share` of the epochs."""
    requests = []
    for group in _groups(attempt, candidates, numbers):
        request = CreateJobRequest(sweep=job.sweep)
        request.sweep.numbers[:] = group
        request.sweep.share = share
        requests.append(request)
    message = f"Training {len(numbers):,} trials for {share:.0%} of their epochs, in {len(requests):,} parts."
    attempt.with_retries(lambda: attempt.lease.split_into_parts(requests, message))


def _groups(attempt: Attempt, candidates: Sequence[Candidate], numbers: Sequence[int]) -> list[list[int]]:
    """The trials of each part. Those that can be stacked share a part, as far as that leaves work for every worker."""
    stackable: dict[str | int, list[int]] = {}
    for number in numbers:
        spec = candidates[number - 1].spec
        key = stacking_key(spec) if _can_share_a_stack(spec) else number
        stackable.setdefault(key, []).append(number)

    def count_slots() -> int:
        with attempt.store.database.read() as connection:
            return sum(worker.slots for worker in workers.alive(connection))

    slots = max(1, attempt.with_retries(count_slots))
    size = min(MAX_STACK, math.ceil(len(numbers) / slots))
    return [group[start : start + size] for group in stackable.values() for start in range(0, len(group), size)]


def _can_share_a_stack(spec: TrainingSpec) -> bool:
    # A network with `bins` stops early by default. All members of a stack would have to stop at the same epoch.
    stops_early = getattr(spec.network, "bins", 0) if spec.patience is None else spec.patience
    return can_stack(spec) and not (spec.ensemble or stops_early or spec.start_from)


def _run_part(attempt: Attempt, job: Job, candidates: Sequence[Candidate]) -> JobResult:
    result = JobResult()
    for number in job.sweep.numbers:
        trial = result.trials.add(number=number, share=job.sweep.share, job=job.id)
        trial.settings.update(candidates[number - 1].settings)
    try:
        _train_trials(attempt, job, candidates, result)
    except NetkilnError as error:
        if error.reason not in _TRIAL_ERRORS:
            raise
        for trial in result.trials:
            trial.error = error.message
    return result


def _train_trials(attempt: Attempt, job: Job, candidates: Sequence[Candidate], result: JobResult) -> None:
    """Trains the part's trials and enters their metrics in `result`. In the last round, it exports the best of them."""
    numbers = list(job.sweep.numbers)
    specs = [candidates[number - 1].spec for number in numbers]
    problem, members, device = set_up(attempt, job, job.sweep.training, specs, job.sweep.share)
    if not members[0].batches.validation_size:
        raise FailedPrecondition("NO_VALIDATION", "A sweep needs validation rows. Raise validation_fraction.")

    if len(specs) > 1:  # A stack, with one member for each trial.
        torch.manual_seed(problem.spec.seed)
        fit(Trainer(members, problem.task, device), attempt, validate=False)
        trained = [_TrainedTrial([member], [member]) for member in members]
    else:  # One trial, whose members may be an ensemble.
        trained = [_TrainedTrial(members, train_members(members, problem, attempt, device))]

    for trial, model in zip(result.trials, trained, strict=True):
        trial.epochs = problem.spec.epochs or 0
        metrics = validate(problem, model.to_validate, attempt).metrics
        if all(map(math.isfinite, metrics.values())):
            trial.metrics.update(metrics)
        else:
            trial.error = "Training diverged: the outputs are not finite."

    best = _leaderboard(result.trials, candidates)[0]
    if job.sweep.share == 1 and not best.error:
        model = trained[numbers.index(best.number)]
        # Validated again because the trials share one head, which must be calibrated to the one that is exported.
        result.MergeFrom(validate(problem, model.to_validate, attempt))
        files = version_files(problem, model.members, model.to_validate, result)
        problem.manifest.format = FORMAT
        files[_MANIFEST_FILE] = problem.manifest.SerializeToString()
        attempt.with_retries(lambda: _write_export(attempt.store.artifacts, job.id, files))


def _export_folder(part_id: str) -> str:
    return f"{job_folder(part_id)}/version"


def _write_export(artifacts: Artifacts, part_id: str, files: Mapping[str, bytes]) -> None:
    for name, content in files.items():
        artifacts.put(f"{_export_folder(part_id)}/{name}", BytesIO(content))


def _read_export(artifacts: Artifacts, part_id: str) -> dict[str, bytes]:
    folder = _export_folder(part_id)
    return {name: artifacts.read(f"{folder}/{name}") for name in artifacts.names(folder)}


def _publish(attempt: Attempt, job: Job, parts: Sequence[Job], leaderboard: Sequence[Trial]) -> None:
    """Publishes the files that the best trial's part exported."""
    best = leaderboard[0]
    if best.share < 1:
        cause = next(trial.error for trial in leaderboard if trial.share == 1)
        raise FailedPrecondition("ALL_TRIALS_FAILED", f"Every trial of the last round failed. The first: {cause}")
    files = attempt.with_retries(lambda: _read_export(attempt.store.artifacts, best.job))
    manifest = Manifest.FromString(files.pop(_MANIFEST_FILE))
    if not manifest.format:  # A part that ran before an upgrade did not store its format. Format 2 added readings.
        manifest.format = 2 if manifest.readings else 1
    upgrade(manifest)

    work = job.sweep.training
    part_result = next(part.result for part in parts if part.id == best.job)
    result = JobResult(
        model=work.name,
        trials=leaderboard,
        rows=part_result.rows,
        metrics=part_result.metrics,
        per_class=part_result.per_class,
    )
    attempt.warn_of(part_result.warnings)
    attempt.with_retries(lambda: attempt.lease.report(f"Trial {best.number} did best.", manifest.spec))
    attempt.publish(result, manifest, files, work.promote)
