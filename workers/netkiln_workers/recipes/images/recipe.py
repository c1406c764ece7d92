"""Classifying images."""

from collections import OrderedDict

import numpy as np
from torch import nn

from netkiln.errors import refuse_bad_rows
from netkiln.files.splits import TRAINING
from netkiln.specs import Cnn, Mlp, Perceptron, TrainingSpec
from netkiln.v1.models_pb2 import Manifest
from netkiln_core.formats.labels import Labels
from netkiln_core.formats.media import image_arrays
from netkiln_core.formats.tables.parsing import number_rows
from netkiln_core.sizing.costs import cost
from netkiln_workers.networks import build_network
from netkiln_workers.recipes import targets as target_columns
from netkiln_workers.recipes.images.defaults import resolved
from netkiln_workers.recipes.images.image_sets import ImageSet, load_image_set, measured
from netkiln_workers.recipes.images.mistakes import mistakes_file
from netkiln_workers.recipes.images.transforms import Standardise, warp
from netkiln_workers.recipes.source_table import record_table, training_table
from netkiln_workers.training.batches import RowBatches, split_rows
from netkiln_workers.training.devices import check_memory
from netkiln_workers.training.export import Signature, some_rows
from netkiln_workers.training.problem import Problem, Recipe, TrainingContext, row_fetcher


def prepare(context: TrainingContext, spec: TrainingSpec) -> Problem:
    device = context.device
    manifest = Manifest()
    image_set, source = _from_table(context, spec, manifest) if spec.target else _from_files(context, spec)
    images, labels, format, _ = image_set
    shape = channels, height, width = images.shape[1:]
    classes = len(labels.classes)
    manifest.image.CopyFrom(format)
    manifest.inputs.add(name="image", datatype="FP32", shape=[-1, *shape])

    spec = resolved(spec, image_set, device)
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


RECIPE = Recipe(prepare, gains_from_bf16=lambda spec, device_type: True)
