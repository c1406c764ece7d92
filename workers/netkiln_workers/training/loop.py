"""The one training loop."""

import math
from functools import cache, partial

from netkiln.errors import FailedPrecondition
from netkiln_core.scoring.ranking import validation_loss
from netkiln_workers.attempt import Attempt, Stopping
from netkiln_workers.training.checkpoints import Checkpoints
from netkiln_workers.training.graphs import capture
from netkiln_workers.training.progress import Pace
from netkiln_workers.training.step import Trainer
from netkiln_workers.training.validation import held_out

MAX_VALIDATIONS = 200


def fit(trainer: Trainer, attempt: Attempt, run: int = 0, runs: int = 1, *, judged: bool = True) -> None:
    """Trains from the newest checkpoint, if there is one. The job has so many `runs` in all.

    Unless `judged`, the members are neither validated nor checked, since they are to be judged one by one afterwards.
    """
    batches, checkpoints, first = trainer.batches, Checkpoints(attempt, run), 0
    if found := checkpoints.newest():
        first = found[0]
        trainer.restore(found[1])
    if 0 < first < trainer.steps:
        attempt.report(f"Resumed from the checkpoint at step {first:,} of {trainer.steps:,}.")
    step_for = cache(lambda shape: capture(trainer.step) if trainer.spec.step == "graph" else trainer.step)
    pace = Pace(runs * trainer.steps * batches.size, (run * trainer.steps + first) * batches.size)
    validate_every, leads = math.ceil(trainer.epochs / MAX_VALIDATIONS), not attempt.rank

    for done in range(first, trainer.steps):
        epoch, index = divmod(done, len(batches))
        if leads and done > first and (attempt.stop_asked or checkpoints.is_due()):
            _check_loss(trainer, float(trainer.losses.mean()) if judged else 0)
            checkpoints.save(done, trainer.state())
            if attempt.stop_asked:
                raise Stopping
        if index == 0 or done == first:
            trainer.begin_epoch(epoch, index)
        step_for(batches.load(index))()
        attempt.beat()
        ends_epoch = index + 1 == len(batches) and (trainer.epochs - epoch - 1) % validate_every == 0
        if leads and (ends_epoch or pace.report_is_due()):
            # The only read from the device between checkpoints.
            losses = trainer.losses[: index + 1]
            loss = float(losses.mean() if judged else losses.mean(0).nan_to_num(math.inf).min())
            _check_loss(trainer, loss if judged else 0, last=judged and done + 1 == trainer.steps)
            outputs = held_out(trainer.members, trainer.task, attempt.beat) if ends_epoch and judged else []
            progress = pace.progress((run * trainer.steps + done + 1) * batches.size)
            progress.epoch, progress.epochs, progress.loss = epoch + 1, trainer.epochs, min(loss, 1e30)
            progress.metrics.update(trainer.task.score(*outputs) if outputs else {})
            attempt.later(partial(attempt.write, progress))
            if outputs and trainer.patience and _is_stale(trainer, validation_loss(progress.metrics), epoch):
                _check_loss(trainer, loss, last=True)
                break
    if run + 1 < runs and first < trainer.steps:
        checkpoints.save(trainer.steps, trainer.state())
    attempt.settle()
    if trainer.best:
        trainer.module.load_state_dict(trainer.best["weights"])
        attempt.report(f"The weights of epoch {trainer.best['epoch'] + 1} did best on validation, and are kept.")


def _is_stale(trainer: Trainer, loss: float, epoch: int) -> bool:
    """Remembers the best weights, and says when it is time to stop looking for better ones."""
    if not trainer.best or loss < trainer.best["validation_loss"]:
        weights = {name: tensor.clone() for name, tensor in trainer.module.state_dict().items()}
        trainer.best = {"validation_loss": loss, "epoch": epoch, "weights": weights}
    return bool(epoch - trainer.best["epoch"] >= trainer.patience)


def _check_loss(trainer: Trainer, loss: float, *, last: bool = False) -> None:
    """Adam and batch norm often keep a ruined run finite: its loss explodes, and ends no better than guessing."""
    guessing = trainer.task.guessing_loss
    if not math.isfinite(loss):
        what = f"the loss became {loss}"
    elif (
        last
        and loss > 0.9 * guessing
        and (worst := float(trainer.losses.maximum(trainer.worst_loss).max())) > 10 * guessing
    ):
        what = f"the loss rose to {worst:.3g} and ended at {loss:.3g}, where guessing gives {guessing:.3g}"
    else:
        return
    raise FailedPrecondition("DIVERGED", f"Training diverged: {what}. Lower learning_rate. Nothing was published.")
