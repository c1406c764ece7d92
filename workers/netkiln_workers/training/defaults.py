"""Fills in what a spec leaves open, from the data's size and the device alone.

Nothing here is timed, so the same job on the same kind of device always resolves alike.
"""

import math

from netkiln.costs import Shape, cost
from netkiln.specs import Cnn, Mlp, TrainingSpec
from netkiln_workers.training.devices import Device

# Multiplications in all of a run's forward passes, with bf16. On two cores, the CPU's budget takes about half a minute.
_BUDGET = {"cpu": 1.5e12, "cuda": 2e14}
_FP32_SPEED = 0.75
_FIRST_CHANNELS = {"cpu": 32, "cuda": 64}
_MIN_EPOCHS = 5
_ENOUGH_EPOCHS = 30
_ENOUGH_STEPS = 600
_MAX_VALIDATION_ROWS = 2000


def resolve(spec: TrainingSpec, rows: int, shape: Shape, classes: int, device: Device) -> TrainingSpec:
    kind, side = device.torch.type, min(shape[1:])
    network = spec.network or (Cnn() if side >= 4 else Mlp())
    if isinstance(network, Cnn):
        stages = max(3, int(math.log2(max(side, 3) / 3)))  # Each halves the image, until 3 to 5 pixels are left.
        widths = (1, 1, 2, 4, *[8] * stages)[:stages]
        network = network.filled(channels=tuple(_FIRST_CHANNELS[kind] * width for width in widths))
    # Keep enough steps in an epoch for a small data set, and fill a GPU with a large one.
    usual_batch = min(512 if device.is_gpu else 128, max(32, 2 ** int(math.log2(max(rows / 64, 1)))))
    batch_size = min(spec.batch_size or usual_batch, rows)
    budget = _BUDGET[kind] * (1 if device.bf16 else _FP32_SPEED)
    affordable = budget / (rows * cost(network, shape, classes).multiplications)
    useful = max(_ENOUGH_EPOCHS, min(_ENOUGH_STEPS * batch_size / rows, 200))
    spec = spec.filled(
        task="classify",
        epochs=round(max(_MIN_EPOCHS, min(affordable, useful))),
        learning_rate=1e-2 if isinstance(network, Cnn) else 2e-3,
        validation_fraction=min(0.1, _MAX_VALIDATION_ROWS / rows),
    )
    strength = 1 if side >= 8 else 0  # On a handful of pixels, a warp only blurs.
    return spec.model_copy(
        update={
            "network": network,
            "batch_size": batch_size,
            "augmentation": spec.augmentation.filled(
                rotate_degrees=10.0 * strength, scale=0.1 * strength, shift=0.07 * strength
            ),
            "device": kind,
            "precision": "bf16" if device.bf16 else "fp32",
        }
    )
