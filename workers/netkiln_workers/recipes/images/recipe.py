"""Classifying images."""

from collections import OrderedDict

import numpy as np
from torch import nn

from netkiln.errors import refuse_bad_rows
from netkiln.files.splits import TRAINING
from netkiln.specs import Augmentation, Cnn, Layer, Mlp, Perceptron, TrainingSpec
from netkiln.v1.models_pb2 import Manifest
from netkiln_core.formats.labels import Labels
from netkiln_core.formats.media import image_arrays
from netkiln_core.formats.tables.parsing import number_rows
from netkiln_core.sizing.costs import cost
from netkiln_workers.networks import build_network
from netkiln_workers.recipes import targets as target_columns
from netkiln_workers.recipes.cnn_sizes import default_channels
from netkiln_workers.recipes.images.image_sets import ImageSet, load_image_set, measured
from netkiln_workers.recipes.images.mistakes import mistakes_file
from netkiln_workers.recipes.images.transforms import Standardise, warp
from netkiln_workers.recipes.source_table import record_table, training_table
from netkiln_workers.training.batches import RowBatches, split_rows
from netkiln_workers.training.defaults import with_schedule
from netkiln_workers.training.devices import Device, check_memory
from netkiln_workers.training.export import Signature, some_rows
from netkiln_workers.training.problem import Problem, Recipe, TrainingContext, row_fetcher

# Images are hard if more than this share have a nearest neighbour of another class.
_HARD, _HARD_WORK = 0.15, 4.8
_WARPS = {"rotate_degrees": 10.0, "scale": 0.1, "shift": 0.07}
_SHIFTS = {"rotate_degrees": 0.0, "scale": 0.0, "shift": 0.05}


def prepare(context: TrainingContext, spec: TrainingSpec) -> Problem:
    device = context.device
    manifest = Manifest()
    image_set, source = _from_table(context, spec, manifest) if spec.target else _from_files(context, spec)
    images, labels, format, _ = image_set
    shape = channels, height, width = images.shape[1:]
    classes = len(labels.classes)
    manifest.image.CopyFrom(format)
    manifest.inputs.add(name="image", datatype="FP32", shape=[-1, *shape])

    spec = _resolved(spec, image_set, device)
    network = spec.network
    assert isinstance(network, Mlp | Perceptron | Cnn) and spec.augmentation
    check_memory(spec, cost(network, shape, classes), 0, device)
    split = training_rows, _ = split_rows(labels.codes, spec.validation_fraction or 0, spec.seed)
    stem = Standardise(images, training_rows, bool(spec.standardise))
    task = target_columns.task_for(labels, training_rows, spec, manifest)
    fetch = row_fetcher(images, labels.codes, context)
    augment = warp(spec.augmentation, shape, device.torch)
    axes = {"image": {0: "rows"}, "probabilities": {0: "rows"}}
    return Problem(
        spec=spec,
        build=lambda: nn.Sequential(OrderedDict(stem=stem, network=build_network(network, shape, classes))),
        task=task,
        batches=RowBatches(fetch, split, spec, device.torch, labels.codes, augment),
        manifest=manifest,
        signature=Signature(axes, lambda count, _: {"image": some_rows(images, count).astype(np.float32)}),
        summary=target_columns.summary(labels, spec, f"images of {height}x{width}x{channels}", split, source),
        graph_notes={"black": format.black, "white": format.white},
        validation_files=lambda members: mistakes_file(members, task, manifest),
    )


def _from_files(context: TrainingContext, spec: TrainingSpec) -> tuple[ImageSet, str]:
    """The images of class folders or arrays, and the name of their source."""
    selection = context.data.selection(TRAINING)
    return load_image_set(context, selection, selection.image_shape(spec.image_shape)), str(selection)


def _from_table(context: TrainingContext, spec: TrainingSpec, manifest: Manifest) -> tuple[ImageSet, str]:
    """The images of a table with a column for each pixel, and its name."""
    table = training_table(context, spec, dict.fromkeys(spec.inputs, "number"))
    labels, has_label = target_columns.training_targets(context.attempt, table, spec)
    assert isinstance(labels, Labels)
    pixels, errors = number_rows(table, spec.inputs)
    refuse_bad_rows(table.name, errors)
    record_table(context, table, manifest)
    shape = image_arrays.flat_shape(len(spec.inputs), spec.image_shape or "", table.name)
    images = np.ascontiguousarray(image_arrays.as_nchw(pixels[has_label], shape, table.name), np.float32)
    return measured(images, labels, *image_arrays.value_range(images, table.name)), table.name


def _resolved(spec: TrainingSpec, image_set: ImageSet, device: Device) -> TrainingSpec:
    """Hard images gain from a larger network and more work, and lose by the blur of a warp."""
    images, labels = image_set.images, image_set.labels
    hard = image_set.neighbour_error > _HARD
    shape, side = images.shape[1:], min(images.shape[2:])
    network = spec.network or (Cnn() if side >= 4 else Mlp())
    assert isinstance(network, Mlp | Perceptron | Cnn)
    rate, warps = 2e-3, _SHIFTS if hard else _WARPS
    if isinstance(network, Mlp):
        network = network.with_defaults(hidden=(512, 256), dropout=0.0)
    elif isinstance(network, Cnn):
        network = _sized(network, side, hard, spec.effort or 1, device)
        if not network.layers or any(one.type in ("batch_norm", "residual") for one in network.layers):
            rate = 5e-3 if network.layers else 1e-2
    if side < 8 or isinstance(network, Perceptron):  # On a handful of pixels, a warp only blurs.
        warps = dict.fromkeys(warps, 0.0)
    spec = spec.replace(network=network, augmentation=(spec.augmentation or Augmentation()).with_defaults(**warps))
    spec = spec.with_defaults(label_smoothing=0.1 * (spec.loss != "squared_error"), standardise=True)
    work = cost(network, shape, len(labels.classes)).multiplications / (_HARD_WORK if hard else 1)
    decay = 0.15 if hard else 0.05
    return with_schedule(spec, len(images), work, device, epochs=(5, 30), adam_rate=rate, adam_decay=decay)


def _sized(network: Cnn, side: int, hard: bool, effort: float, device: Device) -> Cnn:
    if network.layers or network.channels:
        return network
    channels = default_channels(side, device, wide=hard or effort >= 4)
    if not hard or side < 16 or network.model_fields_set - {"kind"}:
        return network.replace(channels=channels)
    layers: list[Layer] = []
    for stage, size in enumerate(channels):  # The first looks at every pixel, since texture may tell classes apart.
        layers += [Layer(type="convolution", size=size), Layer(type="max_pool"), Layer(type="batch_norm")]
        if stage and (stage + 1 < len(channels) or effort >= 4):
            layers += [Layer(type="convolution", size=size), Layer(type="batch_norm")]
    return Cnn(layers=tuple(layers), dropout=0.2)


RECIPE = Recipe(prepare, gains_from_bf16=lambda spec, device_type: True)
