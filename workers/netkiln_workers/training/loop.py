"""The one training loop."""

import math

from netkiln.errors import FailedPrecondition
from netkiln_workers.attempt import Attempt, Stopping
from netkiln_workers.training.checkpoints import Checkpoints
from netkiln_workers.training.graphs import capture
from netkiln_workers.training.progress import Pace
from netkiln_workers.training.step import Trainer
from netkiln_workers.training.validation import held_out

MAX_VALIDATIONS = 200


def fit(trainer: Trainer, attempt: Attempt, run: int = 0, runs: int = 1) -> None:
    """Trains from the newest checkpoint, if there is one. The job has so many `runs` in all."""
    batches, checkpoints = trainer.batches, Checkpoints(attempt, run)
    if state := checkpoints.newest():
        trainer.restore(state)
    if 0 < (first := int(trainer.steps_done)) < trainer.steps:
        attempt.report(f"Resumed from the checkpoint at step {first:,} of {trainer.steps:,}.")
    step = capture(trainer.step) if trainer.device.is_gpu else trainer.step
    pace = Pace(runs * trainer.steps * batches.size, (run * trainer.steps + first) * batches.size)
    validate_every = math.ceil(trainer.epochs / MAX_VALIDATIONS)

    for done in range(first, trainer.steps):
        epoch, index = divmod(done, len(batches))
        if done > first and (attempt.stop_asked or checkpoints.is_due()):
            _check_loss(trainer, float(trainer.epoch_loss.mean()))
            checkpoints.save(done, trainer.state())
            if attempt.stop_asked:
                raise Stopping
        if index == 0 or done == first:
            batches.shuffle(epoch)
        if index == 0:
            trainer.epoch_loss.zero_()
        step()
        attempt.beat()
        validating = index + 1 == len(batches) and (trainer.epochs - epoch - 1) % validate_every == 0
        if validating or pace.report_is_due():
            loss = float(trainer.epoch_loss.mean()) / (index + 1)  # The only read from the device between checkpoints.
            _check_loss(trainer, loss, last=done + 1 == trainer.steps)
            found = held_out(trainer.members, trainer.task, attempt.beat) if validating else []
            progress = pace.progress((run * trainer.steps + done + 1) * batches.size)
            progress.epoch, progress.epochs, progress.loss = epoch + 1, trainer.epochs, loss
            progress.metrics.update(trainer.task.score(*found) if found else {})
            attempt.report(progress)
            if found and trainer.patience and _is_stale(trainer, trainer.task.badness(*found), epoch):
                _check_loss(trainer, loss, last=True)
                break
    if run + 1 < runs and first < trainer.steps:
        trainer.steps_done.fill_(trainer.steps)
        checkpoints.save(trainer.steps, trainer.state())
    if trainer.best:
        trainer.module.load_state_dict(trainer.best["weights"])
        attempt.report(f"The weights of epoch {trainer.best['epoch'] + 1} did best on validation, and are kept.")


def _is_stale(trainer: Trainer, score: float, epoch: int) -> bool:
    """Remembers the best weights, and says when it is time to stop looking for better ones."""
    if not trainer.best or score < trainer.best["score"]:
        weights = {name: tensor.clone() for name, tensor in trainer.module.state_dict().items()}
        trainer.best = {"score": score, "epoch": epoch, "weights": weights}
    return bool(epoch - trainer.best["epoch"] >= trainer.patience)


def _check_loss(trainer: Trainer, loss: float, *, last: bool = False) -> None:
    """Adam and batch norm often keep a ruined run finite: its loss explodes, and ends no better than guessing."""
    guessing = trainer.task.guessing_loss
    if not math.isfinite(loss):
        what = f"the loss became {loss}"
    elif last and loss > 0.9 * guessing and (worst := float(trainer.worst_loss.max())) > 10 * guessing:
        what = f"the loss rose to {worst:.3g} and ended at {loss:.3g}, where guessing gives {guessing:.3g}"
    else:
        return
    raise FailedPrecondition("DIVERGED", f"Training diverged: {what}. Lower learning_rate. Nothing was published.")
