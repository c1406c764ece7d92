"""Classifying images."""

import math
from collections import OrderedDict

import numpy as np
from torch import nn

from netkiln.costs import Shape, cost
from netkiln.data.splits import TRAINING
from netkiln.specs import Augmentation, Cnn, Mlp, TrainingSpec
from netkiln.v1.jobs_pb2 import Training
from netkiln.v1.models_pb2 import Manifest
from netkiln_workers.attempt import Attempt
from netkiln_workers.export import Signature, some_rows
from netkiln_workers.networks import build_network
from netkiln_workers.problems.problem import Problem
from netkiln_workers.tasks.classify import Classify
from netkiln_workers.training.batches import RowBatches, resident, split_rows
from netkiln_workers.training.defaults import with_schedule
from netkiln_workers.training.devices import Device, check_memory
from netkiln_workers.training.images import Standardise, load_images, warp

_FIRST_CHANNELS = {"cpu": 32, "cuda": 64}


def prepare(attempt: Attempt, work: Training, spec: TrainingSpec, device: Device) -> Problem:
    selection = attempt.select(work, TRAINING)
    shape, rows, classes = selection.image_shape(spec.image_shape), selection.part.rows, len(selection.classes)
    spec = _resolved(spec, rows, shape, classes, device)
    assert isinstance(spec.network, Mlp | Cnn) and spec.augmentation and spec.validation_fraction is not None
    as_bytes = selection.has_files or np.dtype(selection.part.element_type) == np.uint8
    check_memory(spec, cost(spec.network, shape, classes), rows * math.prod(shape) * (1 if as_bytes else 4), device)

    images, labels, format = load_images(attempt, selection, shape)
    split = split_rows(labels.codes, spec.validation_fraction, spec.seed)
    parts = OrderedDict(stem=Standardise(images, split[0]), network=build_network(spec.network, shape, classes))
    fetch, augment = resident(images, labels.codes, device.torch), warp(spec.augmentation, shape, device.torch)
    manifest = Manifest(classes=labels.classes, image=format)
    manifest.inputs.add(name="image", datatype="FP32", shape=[-1, *shape])
    manifest.outputs.add(name="probabilities", datatype="FP32", shape=[-1, classes])
    axes = {"image": {0: "rows"}, "probabilities": {0: "rows"}}
    return Problem(
        spec,
        nn.Sequential(parts),
        Classify(spec.label_smoothing or 0, classes),
        RowBatches(fetch, split, spec, device.torch, augment),
        manifest,
        Signature(axes, lambda count, _: {"image": some_rows(images, count).astype(np.float32)}),
        f"{classes:,} classes, {len(split[0]):,} training and {len(split[1]):,} validation rows from {selection}",
    )


def _resolved(spec: TrainingSpec, rows: int, shape: Shape, classes: int, device: Device) -> TrainingSpec:
    side = min(shape[1:])
    network = spec.network or (Cnn() if side >= 4 else Mlp())
    assert isinstance(network, Mlp | Cnn)
    if isinstance(network, Cnn):
        stages = max(3, int(math.log2(max(side, 3) / 3)))  # Each halves the image, until 3 to 5 pixels are left.
        widths = (1, 1, 2, 4, *[8] * stages)[:stages]
        network = network.filled(channels=tuple(_FIRST_CHANNELS[device.torch.type] * width for width in widths))
    strength = 1 if side >= 8 else 0  # On a handful of pixels, a warp only blurs.
    warps = {"rotate_degrees": 10.0 * strength, "scale": 0.1 * strength, "shift": 0.07 * strength}
    spec = spec.model_copy(
        update={"network": network, "augmentation": (spec.augmentation or Augmentation()).filled(**warps)}
    )
    spec = spec.filled(learning_rate=1e-2 if isinstance(network, Cnn) else 2e-3, label_smoothing=0.1)
    return with_schedule(spec, rows, cost(network, shape, classes).multiplications, device, epochs=(5, 30))
