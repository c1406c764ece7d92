"""The one training loop: steps, checkpoints, progress reports, validation and early stopping."""

import math
from collections.abc import Callable
from functools import cache, partial

from netkiln.errors import FailedPrecondition
from netkiln_core.scoring.ranking import validation_loss
from netkiln_workers.attempt import Attempt, Stopping
from netkiln_workers.training.checkpoints import Checkpoints
from netkiln_workers.training.graphs import capture
from netkiln_workers.training.progress import ProgressMeter
from netkiln_workers.training.step import BestEpoch, Trainer
from netkiln_workers.training.validation import validation_outputs

# A run of more epochs than this validates only after every few of them.
MAX_VALIDATIONS = 200
# Progress reports hold a finite loss, even while every member of a sweep's stack has diverged.
_MAX_REPORTED_LOSS = 1e30


def fit(trainer: Trainer, attempt: Attempt, run: int = 0, runs: int = 1, *, validate: bool = True) -> None:
    """Trains to the end, from the newest checkpoint if there is one. This is number `run` of the job's `runs`.

    Without `validate`, there is neither validation nor a check for divergence. That is for a stack of a sweep's
    trials, in which one may diverge without harm to the others, and each is validated alone afterwards.
    """
    batches = trainer.batches
    checkpoints = Checkpoints(attempt, run)
    first_step = _resume(trainer, checkpoints, attempt)
    earlier_runs_steps = run * trainer.steps
    pace = ProgressMeter(runs * trainer.steps * batches.size, (earlier_runs_steps + first_step) * batches.size)
    epochs_per_validation = math.ceil(trainer.epochs / MAX_VALIDATIONS)
    is_leader = attempt.rank == 0  # In data-parallel training, only one process saves, validates and reports.

    @cache
    def step_function(batch_shape: tuple[int, ...]) -> Callable[[], None]:
        """Each shape of batch needs a CUDA graph of its own."""
        return capture(trainer.step) if trainer.spec.step == "graph" else trainer.step

    for step in range(first_step, trainer.steps):
        epoch, index = divmod(step, len(batches))
        if is_leader and step > first_step and (attempt.stop_asked or checkpoints.is_due()):
            if validate:
                _check_finite(float(trainer.losses.mean()))
            checkpoints.save(step, trainer.state())
            if attempt.stop_asked:
                raise Stopping

        if index == 0 or step == first_step:
            trainer.begin_epoch(epoch, index)
        batch_shape = batches.load(index)
        step_function(batch_shape)()
        attempt.beat()

        # Counted back from the last epoch, so that the last one is always validated.
        epochs_left = trainer.epochs - epoch - 1
        validation_is_due = index + 1 == len(batches) and epochs_left % epochs_per_validation == 0
        if not (is_leader and (validation_is_due or pace.report_is_due())):
            continue

        # Apart from checkpoints, only what follows reads from the device and so has to wait for it.
        loss = _epoch_loss(trainer, index + 1, of_best_member=not validate)
        if validate:
            _check_finite(loss)
            if step + 1 == trainer.steps:
                _check_recovered(trainer, loss)
        metrics = _validation_metrics(trainer, attempt) if validate and validation_is_due else {}

        progress = pace.progress((earlier_runs_steps + step + 1) * batches.size)
        progress.epoch = epoch + 1
        progress.epochs = trainer.epochs
        progress.loss = min(loss, _MAX_REPORTED_LOSS)
        progress.metrics.update(metrics)
        attempt.later(partial(attempt.write, progress))

        if metrics and trainer.patience:
            best = _update_best(trainer, validation_loss(metrics), epoch)
            if epoch - best.epoch >= trainer.patience:
                _check_recovered(trainer, loss)
                break

    if run + 1 < runs and first_step < trainer.steps:
        # If the job is interrupted during a later run, this checkpoint spares it training this one again.
        checkpoints.save(trainer.steps, trainer.state())
    attempt.settle()
    if trainer.best:
        trainer.module.load_state_dict(trainer.best.weights)
        attempt.report(f"The weights of epoch {trainer.best.epoch + 1} did best on validation, and are kept.")


def _resume(trainer: Trainer, checkpoints: Checkpoints, attempt: Attempt) -> int:
    """Restores the newest checkpoint, if there is one, and returns the number of steps that are already done."""
    checkpoint = checkpoints.newest()
    if checkpoint is None:
        return 0
    trainer.restore(checkpoint.state)
    if 0 < checkpoint.step < trainer.steps:
        attempt.report(f"Resumed from the checkpoint at step {checkpoint.step:,} of {trainer.steps:,}.")
    return checkpoint.step


def _epoch_loss(trainer: Trainer, steps_done: int, *, of_best_member: bool) -> float:
    """The mean training loss over the current epoch's steps so far."""
    losses = trainer.losses[:steps_done]
    if of_best_member:
        return float(losses.mean(0).nan_to_num(math.inf).min())
    return float(losses.mean())


def _validation_metrics(trainer: Trainer, attempt: Attempt) -> dict[str, float]:
    """Empty if there are no validation rows."""
    outputs_and_targets = validation_outputs(trainer.members, trainer.task, attempt.beat)
    return trainer.task.score(*outputs_and_targets) if outputs_and_targets else {}


def _update_best(trainer: Trainer, loss: float, epoch: int) -> BestEpoch:
    """Keeps a copy of the weights if their validation `loss` is the lowest so far."""
    if trainer.best is None or loss < trainer.best.validation_loss:
        weights = {name: tensor.clone() for name, tensor in trainer.module.state_dict().items()}
        trainer.best = BestEpoch(loss, epoch, weights)
    return trainer.best


def _check_finite(loss: float) -> None:
    if not math.isfinite(loss):
        raise _diverged(f"the loss became {loss}")


def _check_recovered(trainer: Trainer, final_loss: float) -> None:
    """Refuses a run whose loss exploded and then ended no better than guessing.

    Adam and batch norm often keep such a run finite, so it would pass `_check_finite`.
    """
    guessing_loss = trainer.task.guessing_loss
    if final_loss <= 0.9 * guessing_loss:
        return
    peak_loss = float(trainer.losses.maximum(trainer.peak_loss).max())
    if peak_loss > 10 * guessing_loss:
        raise _diverged(
            f"the loss rose to {peak_loss:.3g} and ended at {final_loss:.3g}, where guessing gives {guessing_loss:.3g}"
        )


def _diverged(symptom: str) -> FailedPrecondition:
    return FailedPrecondition("DIVERGED", f"Training diverged: {symptom}. Lower learning_rate. Nothing was published.")
