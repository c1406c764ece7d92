"""The rules that every kind of problem shares for what a spec leaves open. They go by the data's size and the device.

Nothing here is timed, so the same job on the same kind of device always resolves alike.
"""

import math

from netkiln.specs import TrainingSpec
from netkiln_workers.training.devices import Device

# Multiplications in all of a run's forward passes, with bf16. On two cores, the CPU's budget takes about half a minute.
_BUDGET = {"cpu": 1.5e12, "cuda": 2e14}
_FP32_SPEED = 0.75
_ENOUGH_STEPS, _MOST_STEPS = 600, 60_000
_MAX_VALIDATION_ROWS = 2000
# Each optimiser's usual learning rate, as a multiple of AdamW's and at the most.
_RATES = {"adamw": (1, 1), "rmsprop": (0.5, 1), "adagrad": (10, 0.1), "sgd": (50, 0.2), "momentum": (5, 0.05)}
_PERCEPTRON = {"optimiser": "sgd", "schedule": "constant", "learning_rate": 1.0, "batch_size": 1}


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
    """`multiplications` are for one row. `epochs` are the fewest to run, and the most that large data gains from."""
    if spec.network and spec.network.kind == "perceptron":
        spec = spec.filled(**_PERCEPTRON, initialisation=None if spec.initial_range else "zeros")
    # Keep enough steps in an epoch for a small data set, and fill a GPU with a large one.
    usual_batch = min(largest_batch * (4 if device.is_gpu else 1), max(32, 2 ** int(math.log2(max(rows / 64, 1)))))
    batch_size, effort = min(spec.batch_size or usual_batch, rows), spec.effort or 1
    batch_size += -batch_size % (spec.devices or 1)
    work = rows * multiplications * (spec.ensemble.size if spec.ensemble and spec.ensemble.method == "folds" else 1)
    affordable = _BUDGET[device.torch.type] * (1 if device.bf16 else _FP32_SPEED) / max(work, 1)
    if batch_size < usual_batch:  # Then it is the steps that take the time.
        affordable = min(affordable, max(1, _MOST_STEPS * batch_size / rows))
        epochs = 1, epochs[1]
    useful = max(epochs[1], min(_ENOUGH_STEPS * batch_size / rows, _ENOUGH_STEPS if spec.batch_size else 200))
    spec = spec.filled(optimiser="adamw")
    factor, most = _RATES[spec.optimiser or ""]
    if spec.optimiser in ("sgd", "momentum"):  # Their steps grow with the noise of a small batch.
        factor *= min(1, batch_size / 16)
    spec = spec.filled(
        epochs=max(1, round(max(epochs[0] * min(effort, 1), min(affordable * effort, useful * effort**0.5)))),
        learning_rate=min(adam_rate * factor, most),
        momentum=0.9 if spec.optimiser in ("adamw", "momentum") else 0.0,
        schedule="triangle",
        validation_fraction=min(0.1, _MAX_VALIDATION_ROWS / rows),
        weight_decay=adam_decay if spec.optimiser == "adamw" else 0.0,
        clip_norm=0.0,
        patience=0,
    )
    return spec.but(batch_size=batch_size, device=device.torch.type, precision="bf16" if device.bf16 else "fp32")
