"""The rules that every recipe shares for what a spec leaves open. They go by the data's size and the device.

Nothing here is timed, so the same job on the same kind of device always resolves alike.
"""

import math
from typing import NamedTuple

from netkiln.specs import TrainingSpec
from netkiln_workers.training.devices import Device

# Multiplications in all of a run's forward passes, with bf16. On two cores, the CPU's budget takes about half a minute.
_BUDGET = {"cpu": 1.5e12, "cuda": 2e14}
_FP32_SPEED = 0.75
# A small data set gets more epochs, until a run has this many steps...
_ENOUGH_STEPS = 600
# ...but no more epochs than this, unless the spec sets a batch size, which may make each epoch a single step.
_MAX_EPOCHS_FOR_SMALL_DATA = 200
# With batches smaller than usual, it is the number of steps that sets the time.
_MAX_SMALL_STEPS = 60_000
_MAX_VALIDATION_ROWS = 2000
_PERCEPTRON = {"optimiser": "sgd", "schedule": "constant", "learning_rate": 1.0, "batch_size": 1}


class _UsualRate(NamedTuple):
    times_adamw: float
    at_most: float


_USUAL_RATES = {
    "adamw": _UsualRate(1, 1),
    "rmsprop": _UsualRate(0.5, 1),
    "adagrad": _UsualRate(10, 0.1),
    "sgd": _UsualRate(50, 0.2),
    "momentum": _UsualRate(5, 0.05),
}


def with_schedule(
    spec: TrainingSpec,
    rows: int,
    multiplications: float,
    device: Device,
    *,
    epochs: tuple[int, int],
    adam_rate: float,
    adam_decay: float = 0.05,
    largest_batch: int = 128,
) -> TrainingSpec:
    """Fills in the optimiser, its settings, the batch size and the epochs.

    `multiplications` are for one row. `epochs` are the fewest to run, and the most that large data gains from.
    """
    if spec.network and spec.network.kind == "perceptron":
        spec = spec.with_defaults(**_PERCEPTRON, initialisation=None if spec.initial_range else "zeros")
    spec = spec.with_defaults(optimiser="adamw")
    usual_batch = _usual_batch_size(rows, largest_batch, device)
    batch_size = min(spec.batch_size or usual_batch, rows)
    batch_size += -batch_size % (spec.devices or 1)  # Up to a multiple of the devices.

    fewest_epochs, useful_epochs = epochs
    affordable_epochs = _affordable_epochs(spec, rows * multiplications, device)
    if batch_size < usual_batch:
        affordable_epochs = min(affordable_epochs, max(1, _MAX_SMALL_STEPS * batch_size / rows))
        fewest_epochs = 1
    most_for_small_data = _ENOUGH_STEPS if spec.batch_size else _MAX_EPOCHS_FOR_SMALL_DATA
    useful = max(useful_epochs, min(_ENOUGH_STEPS * batch_size / rows, most_for_small_data))
    effort = spec.effort or 1
    chosen_epochs = max(fewest_epochs * min(effort, 1), min(affordable_epochs * effort, useful * effort**0.5))

    spec = spec.with_defaults(
        epochs=max(1, round(chosen_epochs)),
        learning_rate=_learning_rate(spec.optimiser or "", adam_rate, batch_size),
        momentum=0.9 if spec.optimiser in ("adamw", "momentum") else 0.0,
        schedule="triangle",
        validation_fraction=min(0.1, _MAX_VALIDATION_ROWS / rows),
        weight_decay=adam_decay if spec.optimiser == "adamw" else 0.0,
        clip_norm=0.0,
        patience=0,
    )
    return spec.replace(batch_size=batch_size, device=device.torch.type, precision="bf16" if device.bf16 else "fp32")


def _usual_batch_size(rows: int, largest: int, device: Device) -> int:
    """A power of two that leaves a small data set about 64 steps an epoch, and that fills a GPU with a large one."""
    for_64_steps: int = 2 ** int(math.log2(max(rows / 64, 1)))
    return min(4 * largest if device.is_gpu else largest, max(32, for_64_steps))


def _affordable_epochs(spec: TrainingSpec, epoch_multiplications: float, device: Device) -> float:
    """Folds share one budget. Each member of any other ensemble has a whole one, since the user asked for the work."""
    if spec.ensemble and spec.ensemble.method == "folds":
        epoch_multiplications *= spec.ensemble.size
    budget = _BUDGET[device.torch.type] * (1 if device.bf16 else _FP32_SPEED)
    return budget / max(epoch_multiplications, 1)


def _learning_rate(optimiser: str, adam_rate: float, batch_size: int) -> float:
    factor, at_most = _USUAL_RATES[optimiser]
    if optimiser in ("sgd", "momentum"):  # Their steps grow with the noise of a small batch.
        factor *= min(1, batch_size / 16)
    return min(adam_rate * factor, at_most)
