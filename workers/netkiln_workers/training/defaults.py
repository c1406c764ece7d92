"""The rules that every kind of problem shares for what a spec leaves open. They go by the data's size and the device.

Nothing here is timed, so the same job on the same kind of device always resolves alike.
"""

import math

from netkiln.specs import TrainingSpec
from netkiln_workers.training.devices import Device

# Multiplications in all of a run's forward passes, with bf16. On two cores, the CPU's budget takes about half a minute.
_BUDGET = {"cpu": 1.5e12, "cuda": 2e14}
_FP32_SPEED = 0.75
_ENOUGH_STEPS = 600
_MAX_VALIDATION_ROWS = 2000


def with_schedule(
    spec: TrainingSpec,
    rows: int,
    multiplications: float,
    device: Device,
    *,
    epochs: tuple[int, int],
    largest_batch: int = 128,
) -> TrainingSpec:
    """`multiplications` are for one row. `epochs` are the fewest to run, and the most that large data gains from."""
    # Keep enough steps in an epoch for a small data set, and fill a GPU with a large one.
    usual_batch = min(largest_batch * (4 if device.is_gpu else 1), max(32, 2 ** int(math.log2(max(rows / 64, 1)))))
    batch_size = min(spec.batch_size or usual_batch, rows)
    affordable = _BUDGET[device.torch.type] * (1 if device.bf16 else _FP32_SPEED) / (rows * multiplications)
    useful = max(epochs[1], min(_ENOUGH_STEPS * batch_size / rows, 200))
    spec = spec.filled(
        epochs=round(max(epochs[0], min(affordable, useful))),
        validation_fraction=min(0.1, _MAX_VALIDATION_ROWS / rows),
        weight_decay=0.05,
        clip_norm=0.0,
        patience=0,
    )
    precision = "bf16" if device.bf16 else "fp32"
    return spec.model_copy(update={"batch_size": batch_size, "device": device.torch.type, "precision": precision})
